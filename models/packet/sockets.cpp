#include <algorithm>
#include <stdexcept>

#include "models/packet/tcp.h"

// NCCL's socket transport and the Fast Socket plugin, over TcpStream.
namespace gradwire::packet {
namespace {

constexpr int64_t kCopyBytes = 16384;  // In one call of send() or recv().
constexpr int kChunksPerSocket = 6;    // That Fast Socket queues at each end.
constexpr int64_t kChunkRecord = 16;
constexpr int64_t kSizeRecord = 4;

// A thread that copies pieces into or out of its sockets, in turn and without blocking. With none left it sleeps.
class SocketThread {
 public:
  SocketThread(World& world, const Schedule::Leg& leg, bool sends)
      : buses_(world.buses), leg_(leg), sends_(sends), wake_up_(world.schedule.duration("socket.wake_up")) {}

  void add(TcpStream& stream, int64_t bytes, Action done) {
    auto socket = std::find_if(sockets_.begin(), sockets_.end(), [&](Socket& own) { return own.stream == &stream; });
    if (socket == sockets_.end()) socket = sockets_.insert(socket, {&stream, {}});
    socket->pieces.push_back({bytes, std::move(done)});
    if (pieces_++ > 0) return poll();
    is_busy_ = true;
    Clock::after(wake_up_, [this] {
      is_busy_ = false;
      poll();
    });
  }

  void poll() {
    for (size_t tried = 0; !is_busy_ && tried < sockets_.size(); ++tried) {
      turn_ = (turn_ + 1) % sockets_.size();
      const Socket& socket = sockets_[turn_];
      if (socket.pieces.empty()) continue;
      const int64_t bytes =
          std::min({socket.pieces.front().left, kCopyBytes, sends_ ? socket.stream->room() : socket.stream->unread()});
      if (bytes <= 0) continue;
      is_busy_ = true;
      Clock::at(buses_.reserve(leg_, static_cast<double>(bytes)), [this, bytes] { finish_copy(bytes); });
    }
  }

 private:
  struct Piece {
    int64_t left;
    Action done;
  };
  struct Socket {
    TcpStream* stream;
    std::deque<Piece> pieces;
  };

  void finish_copy(int64_t bytes) {
    Socket& socket = sockets_[turn_];
    sends_ ? socket.stream->write(bytes) : socket.stream->read(bytes);
    is_busy_ = false;
    socket.pieces.front().left -= bytes;
    if (socket.pieces.front().left == 0) {
      const Action done = std::move(socket.pieces.front().done);
      socket.pieces.pop_front();
      --pieces_;
      done();
    }
    poll();
  }

  Buses& buses_;
  const Schedule::Leg& leg_;
  bool sends_;
  Picoseconds wake_up_;
  std::deque<Socket> sockets_;
  size_t turn_ = 0;
  int pieces_ = 0;
  bool is_busy_ = false;
};

// One connection: a control socket, which tells the receiver what was dealt where, and the data sockets.
//
// NCCL stripes a message evenly, and each end starts a message only when it has ended the last. Fast Socket deals
// chunks to the sockets that have room in their queues, and goes on to the next message as soon as one is dealt.
class SocketLane : public Wire {
 public:
  SocketLane(World& world, const Schedule::Wire& wire, const Schedule::Flow* flows, int64_t bytes, Events events)
      : message_bytes_(bytes),
        message_time_(wire.message_time),
        is_fast_(world.schedule.number("socket.fast") > 0),
        is_inline_(bytes <= world.schedule.integer("socket.inline_limit")),
        is_zero_copy_(world.schedule.number("socket.zero_copy") > 0),
        sockets_(world.schedule.integer("socket.count", 1)),
        piece_bytes_(world.schedule.integer("socket.piece", 1)),
        began_(std::move(events.began)),
        sent_(bytes, std::move(events.sent)),
        received_(bytes, std::move(events.received)),
        control_(make_tcp_stream(world, flows[sockets_.size()], {[] {}, [this] { follow(); }})) {
    if (!is_fast_) piece_bytes_ = std::max(piece_bytes_, ceil_div(bytes, static_cast<int64_t>(sockets_.size())));
    if (is_inline_) piece_bytes_ = bytes;
    const size_t threads = std::min<size_t>(world.schedule.integer("socket.threads", 1), sockets_.size());
    for (size_t thread = 0; thread < threads; ++thread) {
      senders_.emplace_back(world, wire.sending, true);
      receivers_.emplace_back(world, wire.receiving, false);
    }
    for (size_t index = 0; index < sockets_.size(); ++index) {
      Socket& socket = sockets_[index];
      socket.sender = &senders_[index % threads];
      socket.receiver = &receivers_[index % threads];
      socket.stream = make_tcp_stream(
          world, flows[index], {[this, &socket] { notice_room(socket); }, [&socket] { socket.receiver->poll(); }});
    }
  }

  void send() override {
    ++offered_;
    deal();
  }
  void receive() override {
    ++buffers_;
    follow();
  }

 private:
  struct Socket;
  struct Piece {
    int64_t message;
    int64_t bytes;
    bool is_first;
    Socket* socket;    // Null if it is inline.
    int64_t position;  // Where it ends in the socket's stream, or its record in the control stream.
  };
  struct Socket {
    std::unique_ptr<TcpStream> stream;
    SocketThread* sender = nullptr;
    SocketThread* receiver = nullptr;
    int sending = 0;  // Pieces.
    int receiving = 0;
    std::deque<Piece> pinned;  // Sent without a copy, and not yet acknowledged.
  };

  Socket* next_socket() {
    for (size_t tried = 0; tried < sockets_.size(); ++tried) {
      Socket& socket = sockets_[turn_++ % sockets_.size()];
      if (!is_fast_ || socket.sending < kChunksPerSocket) return &socket;
    }
    return nullptr;
  }

  bool may_start_message() const {
    return dealing_ < offered_ && Clock::now() >= next_start_ && (is_fast_ || sent_.count() == dealing_);
  }

  void deal() {
    while (dealt_bytes_ > 0 || may_start_message()) {
      Socket* const socket = is_inline_ ? nullptr : next_socket();
      if (!is_inline_ && socket == nullptr) return;
      Piece piece{dealing_, std::min(piece_bytes_, message_bytes_ - dealt_bytes_), dealt_bytes_ == 0, socket, 0};
      if (piece.is_first && message_time_ > 0) {
        next_start_ = Clock::now() + message_time_;
        Clock::at(next_start_, [this] { deal(); });
      }
      dealt_bytes_ = (dealt_bytes_ + piece.bytes) % message_bytes_;
      if (dealt_bytes_ == 0) ++dealing_;
      hand_over(piece);
    }
  }

  void hand_over(Piece piece) {
    const int64_t size_record = piece.is_first ? kSizeRecord : 0;
    control_->write((is_fast_ ? kChunkRecord : size_record) + (is_inline_ ? piece.bytes : 0));
    piece.position = control_->written();
    records_.push_back(piece);
    if (is_inline_) return sent_.add(piece.message, piece.bytes);
    ++piece.socket->sending;
    piece.socket->sender->add(*piece.socket->stream, piece.bytes, [this, piece]() mutable {
      if (!is_zero_copy_) return end_sending(piece);
      piece.position = piece.socket->stream->written();
      piece.socket->pinned.push_back(piece);
    });
  }

  void end_sending(const Piece& piece) {
    --piece.socket->sending;
    sent_.add(piece.message, piece.bytes);
    deal();
  }

  void notice_room(Socket& socket) {
    while (!socket.pinned.empty() && socket.pinned.front().position <= socket.stream->acknowledged()) {
      const Piece piece = socket.pinned.front();
      socket.pinned.pop_front();
      end_sending(piece);
    }
    socket.sender->poll();
  }

  bool may_follow(const Piece& piece) const {
    if (piece.position > control_->arrived() || piece.message >= buffers_) return false;
    if (!is_fast_) return piece.message == received_.count();
    return is_inline_ || piece.socket->receiving < kChunksPerSocket;
  }

  // The receiver takes the records in order, so one that must wait holds back those for other sockets.
  void follow() {
    control_->read(control_->unread());
    while (!records_.empty() && may_follow(records_.front())) {
      const Piece piece = records_.front();
      records_.pop_front();
      if (piece.is_first) began_();
      if (is_inline_) {
        received_.add(piece.message, piece.bytes);
        continue;
      }
      ++piece.socket->receiving;
      piece.socket->receiver->add(*piece.socket->stream, piece.bytes, [this, piece] {
        --piece.socket->receiving;
        received_.add(piece.message, piece.bytes);
        follow();
      });
    }
  }

  int64_t message_bytes_;
  Picoseconds message_time_;
  bool is_fast_;
  bool is_inline_;
  bool is_zero_copy_;
  std::vector<Socket> sockets_;
  int64_t piece_bytes_;
  Action began_;
  Completions sent_;
  Completions received_;
  std::unique_ptr<TcpStream> control_;
  std::deque<SocketThread> senders_;
  std::deque<SocketThread> receivers_;

  int64_t offered_ = 0;
  int64_t buffers_ = 0;  // That the receiver has posted.
  int64_t dealing_ = 0;  // The message.
  int64_t dealt_bytes_ = 0;
  size_t turn_ = 0;
  Picoseconds next_start_ = 0;
  std::deque<Piece> records_;
};

}  // namespace

std::unique_ptr<Wire> make_socket_wire(World& world, const Schedule::Connection& connection, Wire::Events events) {
  const Schedule::Wire& wire = connection.wire;
  const size_t each = world.schedule.integer("socket.count", 1) + 1;
  if (wire.flows.size() % each != 0) throw std::invalid_argument("a socket wire needs socket.count + 1 flows a lane");
  const size_t lanes = wire.flows.size() / each;
  const int64_t bytes = std::max<int64_t>(1, ceil_div(wire.message_bytes, static_cast<int64_t>(lanes)));
  return make_split_wire(lanes, std::move(events), [&](size_t lane, Wire::Events own) {
    return std::make_unique<SocketLane>(world, wire, &wire.flows[lane * each], bytes, std::move(own));
  });
}

}  // namespace gradwire::packet
