#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "models/congestion/dcqcn.h"
#include "models/packet/wire.h"

// RoCEv2's reliable connections: RDMA writes, go-back-N and DCQCN.
namespace gradwire::packet {
namespace {

constexpr int64_t kWriteHeader = 16;
constexpr int64_t kImmediate = 4;
constexpr int64_t kAckBody = 4;
constexpr int64_t kCnpBody = 16;
constexpr int64_t kPacketsPerAck = 32;

Dcqcn::Settings dcqcn_settings(const Schedule& schedule) {
  return {.gain = schedule.number("dcqcn.gain"),
          .alpha_period = schedule.duration("dcqcn.alpha_period"),
          .decrease_period = schedule.duration("dcqcn.decrease_period"),
          .increase_period = schedule.duration("dcqcn.increase_period"),
          .additive_step = schedule.number("dcqcn.additive_step"),
          .hyper_step = schedule.number("dcqcn.hyper_step"),
          .least_rate = schedule.number("dcqcn.least_rate")};
}

// Both ends of a queue pair, which carries `bytes` of every message. Packets are numbered from zero without wrapping.
class QueuePair : private Sender {
 public:
  // `progressed` is called when one of the counts of messages below may have grown.
  QueuePair(World& world, const Schedule::Flow& flow, int64_t bytes, Action progressed)
      : world_(world),
        out_(flow.out),
        back_(flow.back),
        progressed_(std::move(progressed)),
        mtu_(world.schedule.integer("mtu", 1)),
        header_(world.schedule.integer("header")),
        bytes_(bytes),
        packets_(std::max<int64_t>(1, ceil_div(bytes, mtu_))),
        timeout_(world.schedule.duration("roce.timeout")),
        most_retries_(world.schedule.integer("roce.retries")),
        nak_interval_(world.schedule.duration("roce.nak_interval")),
        cnp_interval_(world.schedule.duration("dcqcn.cnp_interval")),
        line_rate_(world.fabric.rate(flow.out.front())),
        most_share_(flow.cap / line_rate_ * static_cast<double>(mtu_ + header_) / static_cast<double>(mtu_)),
        dcqcn_(dcqcn_settings(world.schedule)),
        timer_([this] { time_out(); }) {}

  // The NIC has read this share of a message from memory.
  void release(int64_t message, double share) {
    released_ = message * packets_ + static_cast<int64_t>(std::ceil(share * static_cast<double>(packets_)));
    offer();
  }

  int64_t messages_acknowledged() const { return acknowledged_ / packets_; }
  int64_t messages_begun() const { return ceil_div(expected_, packets_); }
  int64_t messages_received() const { return expected_ / packets_; }

 private:
  void offer() {
    if (has_offered_ || next_ >= released_) return;
    has_offered_ = true;
    if (paced_until_ <= Clock::now()) return world_.fabric.offer(out_.front(), world_, *this);
    Clock::at(paced_until_, [this] { world_.fabric.offer(out_.front(), world_, *this); });
  }

  std::optional<Frame> take_frame() override {
    has_offered_ = false;
    if (next_ >= released_) return std::nullopt;
    const int64_t number = next_++;
    const int64_t index = number % packets_;
    const bool is_last = index == packets_ - 1;
    const int64_t bytes =
        header_ + (index == 0 ? kWriteHeader : 0) + (is_last ? bytes_ - index * mtu_ + kImmediate : mtu_);
    ++world_.counters.packets;
    if (number < highest_sent_) ++world_.counters.retransmissions;
    highest_sent_ = std::max(highest_sent_, next_);
    if (timeout_ > 0 && !timer_.is_running()) timer_.start(timeout_);
    const double share = std::min(most_share_, dcqcn_.rate(Clock::now()));
    paced_until_ = Clock::now() + (share < 1 ? from_seconds(static_cast<double>(bytes) / (share * line_rate_)) : 0);
    offer();
    return Frame{&out_, &world_, bytes, [this, number](bool is_marked) { accept(number, is_marked); }};
  }

  void reply(int64_t body, std::function<void(bool)> arrive) {
    world_.fabric.send({&back_, &world_, header_ + body, std::move(arrive), true});
  }

  void accept(int64_t number, bool is_marked) {
    const Picoseconds now = Clock::now();
    if (is_marked && now >= next_cnp_) {
      next_cnp_ = now + cnp_interval_;
      ++world_.counters.cnps;
      reply(kCnpBody, [this](bool /*is_marked*/) { dcqcn_.notify(Clock::now()); });
    }
    if (number > expected_) {
      if (now < next_nak_) return;
      next_nak_ = now + nak_interval_;
      return reply(kAckBody, [this, wanted = expected_](bool /*is_marked*/) {
        acknowledge(wanted);
        go_back();
      });
    }
    const int64_t index = number % packets_;
    if (number == expected_) {
      ++expected_;
      next_nak_ = 0;
      if (index == 0 || index == packets_ - 1) progressed_();
    }
    if (index == packets_ - 1 || (index + 1) % kPacketsPerAck == 0)
      reply(kAckBody, [this, count = expected_](bool /*is_marked*/) { acknowledge(count); });
  }

  void acknowledge(int64_t count) {
    if (count <= acknowledged_) return;
    acknowledged_ = count;
    next_ = std::max(next_, count);
    retries_ = 0;
    timer_.cancel();
    if (timeout_ > 0 && acknowledged_ < highest_sent_) timer_.start(timeout_);
    progressed_();
  }

  void go_back() {
    next_ = acknowledged_;
    offer();
  }

  void time_out() {
    ++world_.counters.timeouts;
    if (++retries_ > most_retries_) {
      throw std::runtime_error(
          "a queue pair ran out of retries, and NCCL would abort; lower the loss, or raise NCCL_IB_TIMEOUT");
    }
    go_back();
  }

  World& world_;
  const Route& out_;
  const Route& back_;
  Action progressed_;
  int64_t mtu_;
  int64_t header_;
  int64_t bytes_;
  int64_t packets_;  // Of a message.
  Picoseconds timeout_;
  int64_t most_retries_;
  Picoseconds nak_interval_;
  Picoseconds cnp_interval_;
  double line_rate_;
  double most_share_;

  Dcqcn dcqcn_;
  Timer timer_;
  int64_t released_ = 0;
  int64_t next_ = 0;
  int64_t highest_sent_ = 0;
  int64_t acknowledged_ = 0;
  int64_t retries_ = 0;
  Picoseconds paced_until_ = 0;
  bool has_offered_ = false;

  int64_t expected_ = 0;
  Picoseconds next_nak_ = 0;
  Picoseconds next_cnp_ = 0;
};

// NCCL's verbs transport. A message waits for the receiver's clear-to-send and is split over the queue pairs.
class RoceWire : public Wire {
 public:
  RoceWire(World& world, const Schedule::Connection& connection, Events events)
      : world_(world),
        sending_(world.buses.shared(connection.wire.sending)),
        message_bytes_(static_cast<double>(connection.wire.message_bytes)),
        message_time_(connection.wire.message_time),
        credit_latency_(connection.credit_latency),
        events_(std::move(events)) {
    const auto count = static_cast<int64_t>(connection.wire.flows.size());
    for (int64_t index = 0; index < count; ++index) {
      const int64_t bytes = (connection.wire.message_bytes + index) / count;
      pairs_.emplace_back(world, connection.wire.flows[index], bytes, [this] { update(); });
    }
  }

  void send() override {
    ++offered_;
    post();
  }

  // The first buffers were announced before the call began.
  void receive() override {
    Clock::after(Clock::now() > 0 ? credit_latency_ : 0, [this] {
      ++cleared_;
      post();
    });
  }

 private:
  int64_t least(int64_t (QueuePair::*count)() const) const {
    int64_t fewest = posted_;
    for (const QueuePair& pair : pairs_) fewest = std::min(fewest, (pair.*count)());
    return fewest;
  }

  void update() {
    for (; begun_ < least(&QueuePair::messages_begun); ++begun_) events_.began();
    for (; received_ < least(&QueuePair::messages_received); ++received_) events_.received();
    for (; sent_ < least(&QueuePair::messages_acknowledged); ++sent_) events_.sent();
  }

  // The proxy thread posts one message at a time, while the NIC sends those before it.
  void post() {
    if (is_posting_ || posted_ >= std::min(offered_, cleared_)) return;
    is_posting_ = true;
    Clock::after(message_time_, [this] {
      is_posting_ = false;
      ++posted_;
      read_from_memory();
      post();
    });
  }

  void read_from_memory() {
    if (is_reading_ || read_ == posted_) return;
    is_reading_ = true;
    const auto finish = [this] {
      is_reading_ = false;
      ++read_;
      read_from_memory();
    };
    world_.buses.move(sending_, message_bytes_, finish, [this](double share) {
      for (QueuePair& pair : pairs_) pair.release(read_, share);
    });
  }

  World& world_;
  const Schedule::Leg& sending_;
  double message_bytes_;
  Picoseconds message_time_;
  Picoseconds credit_latency_;
  Events events_;
  std::deque<QueuePair> pairs_;
  // Counts of messages.
  int64_t offered_ = 0;
  int64_t cleared_ = 0;
  int64_t posted_ = 0;
  int64_t read_ = 0;
  int64_t sent_ = 0;
  int64_t begun_ = 0;
  int64_t received_ = 0;
  bool is_posting_ = false;
  bool is_reading_ = false;
};

}  // namespace

std::unique_ptr<Wire> make_roce_wire(World& world, const Schedule::Connection& connection, Wire::Events events) {
  return std::make_unique<RoceWire>(world, connection, std::move(events));
}

}  // namespace gradwire::packet
