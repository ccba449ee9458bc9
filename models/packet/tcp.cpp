#include "models/packet/tcp.h"

#include <ns3/boolean.h>
#include <ns3/inet-socket-address.h>
#include <ns3/ipv4-interface.h>
#include <ns3/ipv4-l3-protocol.h>
#include <ns3/ipv4-route.h>
#include <ns3/ipv4-static-routing.h>
#include <ns3/node.h>
#include <ns3/rtt-estimator.h>
#include <ns3/tcp-cubic.h>
#include <ns3/tcp-header.h>
#include <ns3/tcp-l4-protocol.h>
#include <ns3/tcp-socket-base.h>
#include <ns3/uinteger.h>

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "models/packet/ns3_clock.h"

// ns-3's TCP at both ends, with Cubic and SACK. Its segments leave it above IP and cross our own fabric, which is many
// times faster than routing them. What Linux has around TCP is added here: the sockets' buffers, and a short, paced
// queue for each flow in front of the NIC.
namespace gradwire::packet {
namespace {

using ns3::Ptr;
using Segment = Ptr<ns3::Packet>;

constexpr uint16_t kListeningPort = 5000;
constexpr int64_t kTcpHeader = 20;
constexpr int64_t kLargestSegment = 65483;
constexpr int64_t kSegmentsAtNic = 8;
constexpr uint32_t kAmpleBuffer = 1U << 29;

// Adds two rules of Linux that ns-3.37's Cubic lacks. The window grows only while it is in use. It never grows more
// slowly than Reno's would, which at a round trip of microseconds is what decides.
class LinuxCubic : public ns3::TcpCubic {
 public:
  explicit LinuxCubic(Counters& counters) : counters_(counters) {}

  void IncreaseWindow(Ptr<ns3::TcpSocketState> tcb, uint32_t segments) override {
    const double window = tcb->m_cWnd.Get();
    const double segment = tcb->m_segmentSize;
    if (window > 2 * (tcb->m_bytesInFlight.Get() + segments * segment)) return;
    if (tcb->m_cWnd >= tcb->m_ssThresh) reno_window_ += kRenoGain * segments * segment * segment / window;
    TcpCubic::IncreaseWindow(tcb, segments);
    if (window >= tcb->m_ssThresh.Get() && reno_window_ > tcb->m_cWnd.Get())
      tcb->m_cWnd = static_cast<uint32_t>(reno_window_);
  }

  uint32_t GetSsThresh(Ptr<const ns3::TcpSocketState> tcb, uint32_t in_flight) override {
    const uint32_t threshold = TcpCubic::GetSsThresh(tcb, in_flight);
    reno_window_ = threshold;
    return threshold;
  }

  void CongestionStateSet(Ptr<ns3::TcpSocketState> tcb, ns3::TcpSocketState::TcpCongState_t state) override {
    if (state == ns3::TcpSocketState::CA_LOSS) ++counters_.timeouts;
    TcpCubic::CongestionStateSet(tcb, state);
  }

 private:
  // Segments a round trip that match Reno's throughput when a loss leaves 0.7 of the window.
  static constexpr double kRenoGain = 3 * (1 - 0.7) / (1 + 0.7);

  Counters& counters_;
  double reno_window_ = 0;
};

// A TCP stack with one socket, so that it needs no addresses and finds its socket at once.
class TcpEnd {
 public:
  explicit TcpEnd(std::function<void(Segment)> output) : output_(std::move(output)) {
    const auto node = ns3::CreateObject<ns3::Node>();
    const auto ip = ns3::CreateObject<ns3::Ipv4L3Protocol>();
    node->AggregateObject(ip);
    ip->SetRoutingProtocol(ns3::CreateObject<ns3::Ipv4StaticRouting>());
    node->AggregateObject(tcp_);
    tcp_->SetDownTarget(ns3::MakeCallback(&TcpEnd::put_out, this));
    interface_ = ip->GetInterface(0);
    addresses_.SetSource(ns3::Ipv4Address::GetLoopback());
    addresses_.SetDestination(ns3::Ipv4Address::GetLoopback());
    socket = ns3::DynamicCast<ns3::TcpSocketBase>(tcp_->CreateSocket());
  }
  TcpEnd(const TcpEnd&) = delete;

  void take_in(const Segment& segment) { tcp_->Receive(segment, addresses_, interface_); }

  Ptr<ns3::TcpSocketBase> socket;

 private:
  // NOLINTNEXTLINE(performance-unnecessary-value-param): ns-3 fixes the signature.
  void put_out(Segment segment, ns3::Ipv4Address /*from*/, ns3::Ipv4Address /*to*/, uint8_t /*protocol*/,
               Ptr<ns3::Ipv4Route> /*route*/) {  // NOLINT(performance-unnecessary-value-param)
    output_(segment);
  }

  std::function<void(Segment)> output_;
  Ptr<ns3::TcpL4Protocol> tcp_ = ns3::CreateObject<ns3::TcpL4Protocol>();
  Ptr<ns3::Ipv4Interface> interface_;
  ns3::Ipv4Header addresses_;
};

class Ns3Stream : public TcpStream, private Sender {
 public:
  Ns3Stream(World& world, const Schedule::Flow& flow, Events events)
      : world_(world),
        flow_(flow),
        events_(std::move(events)),
        segment_bytes_(std::min(world.schedule.integer("mtu", 1), kLargestSegment)),
        framing_(std::max<int64_t>(0, world.schedule.integer("header") - kTcpHeader)),
        send_buffer_(std::min<int64_t>(world.schedule.integer("tcp.send_buffer", 1), kAmpleBuffer)),
        receive_buffer_(std::max(world.schedule.integer("tcp.receive_buffer"), segment_bytes_)),
        unsent_limit_(world.schedule.integer("tcp.unsent_limit", 1)),
        stack_delay_(world.schedule.duration("tcp.stack_delay")),
        loss_(world.schedule.number("tcp.loss")),
        drift_(world.schedule.number("tcp.drift")),
        drift_time_(world.schedule.duration("tcp.drift_time")),
        sender_([this](const Segment& segment) { queue_for_nic(segment); }),
        receiver_([this](const Segment& segment) { answer(segment); }) {
    configure();
    Clock::after(0, [this] { connect(); });
  }

  int64_t room() const override {
    return std::min(send_buffer_ - (written_ - acknowledged_), unsent_limit_ - (written_ - fed_));
  }
  void write(int64_t bytes) override {
    written_ += bytes;
    feed();
  }
  void read(int64_t bytes) override {
    read_ += bytes;
    feed();
  }

 private:
  struct Queued {
    Segment segment;
    int64_t payload;
    int64_t fresh;  // Of that, what has not been sent before.
  };

  // A job's connections have been used before, so they start with a window that fills the path.
  void configure() {
    const auto segment = static_cast<double>(segment_bytes_);
    double rate = flow_.cap;
    double round_trip = 2 * in_seconds(stack_delay_);
    for (const size_t link : flow_.out) {
      rate = std::min(rate, world_.schedule.links[link].rate);
      round_trip += 2 * in_seconds(world_.schedule.links[link].delay);
    }
    const auto window = static_cast<uint64_t>(std::min(2 * rate * round_trip, 1.0 * send_buffer_) / segment);
    const Picoseconds timeout = world_.schedule.duration("tcp.least_timeout");
    const ns3::Time least = ns3::TimeStep(timeout + from_seconds(round_trip + kSegmentsAtNic * segment / rate));
    for (const Ptr<ns3::TcpSocketBase>& socket : {sender_.socket, receiver_.socket}) {
      socket->SetAttribute("SegmentSize", ns3::UintegerValue(segment_bytes_));
      socket->SetAttribute("SndBufSize", ns3::UintegerValue(kAmpleBuffer));
      socket->SetAttribute("RcvBufSize", ns3::UintegerValue(kAmpleBuffer));
      socket->SetAttribute("InitialCwnd", ns3::UintegerValue(window + 2 * kSegmentsAtNic));
      socket->SetAttribute("DelAckTimeout", ns3::TimeValue(ns3::TimeStep(timeout / 10)));
      socket->SetAttribute("DataRetries", ns3::UintegerValue(15));
      socket->SetAttribute("MinRto", ns3::TimeValue(least));
      // Timestamps count milliseconds, which would make every round trip zero.
      socket->SetAttribute("Timestamp", ns3::BooleanValue(false));
      const auto estimator = ns3::CreateObject<ns3::RttMeanDeviation>();
      estimator->SetAttribute("InitialEstimation", ns3::TimeValue(ns3::Seconds(round_trip)));
      estimator->Reset();
      socket->SetRtt(estimator);
    }
    const auto cubic = ns3::CreateObject<LinuxCubic>(world_.counters);
    cubic->SetAttribute("HyStart", ns3::BooleanValue(false));
    sender_.socket->SetCongestionControlAlgorithm(cubic);
  }

  // The handshake takes no time. A byte in reply tells the sender the receiver's scaled window.
  void connect() {
    using SocketCallback = ns3::Callback<void, Ptr<ns3::Socket>>;
    receiver_.socket->Bind(ns3::InetSocketAddress(ns3::Ipv4Address::GetAny(), kListeningPort));
    receiver_.socket->Listen();
    receiver_.socket->SetAcceptCallback(
        ns3::MakeNullCallback<bool, Ptr<ns3::Socket>, const ns3::Address&>(),
        ns3::Callback<void, Ptr<ns3::Socket>, const ns3::Address&>(
            [this](const Ptr<ns3::Socket>& accepted, const ns3::Address& /*peer*/) {
              accepted->SetRecvCallback(SocketCallback([this](const Ptr<ns3::Socket>& socket) { drain(*socket); }));
              accepted->Send(ns3::Create<ns3::Packet>(1));
            }));
    sender_.socket->SetRecvCallback(SocketCallback([this](const Ptr<ns3::Socket>& /*socket*/) {
      is_open_ = true;
      feed();
    }));
    sender_.socket->SetSendCallback(
        ns3::Callback<void, Ptr<ns3::Socket>, uint32_t>([this](const Ptr<ns3::Socket>& /*socket*/, uint32_t free) {
          acknowledged_ = fed_ - (kAmpleBuffer - free);
          events_.writable();
        }));
    sender_.socket->SetCloseCallbacks(
        SocketCallback(), SocketCallback([this](const Ptr<ns3::Socket>& /*socket*/) {
          if (acknowledged_ == fed_) return;
          Clock::after(0, [] { throw std::runtime_error("a TCP connection timed out; lower the loss"); });
        }));
    sender_.socket->Connect(ns3::InetSocketAddress(ns3::Ipv4Address::GetLoopback(), kListeningPort));
  }

  // Gives TCP the next bytes while few wait for the NIC. A part of a segment waits for more until none do.
  void feed() {
    while (is_open_ && fed_ - departed_ < kSegmentsAtNic * segment_bytes_) {
      const int64_t bytes = std::min({segment_bytes_, written_ - fed_, receive_buffer_ - (fed_ - read_)});
      if (bytes <= 0 || (bytes < segment_bytes_ && fed_ > departed_)) return;
      fed_ += bytes;
      sender_.socket->Send(ns3::Create<ns3::Packet>(bytes), 0);
    }
  }

  void drain(ns3::Socket& socket) {
    while (const Segment data = socket.Recv()) arrived_ += data->GetSize();
    events_.readable();
  }

  void queue_for_nic(const Segment& segment) {
    if (!is_open_) return Clock::after(0, [this, segment] { receiver_.take_in(segment); });
    ns3::TcpHeader header;
    const int64_t payload = segment->GetSize() - segment->PeekHeader(header);
    const ns3::SequenceNumber32 end = header.GetSequenceNumber() + static_cast<int32_t>(payload);
    const int64_t fresh = std::max(0, end - highest_);
    highest_ = std::max(highest_, end);
    queue_.push_back({segment, payload, fresh});
    if (queue_.size() == 1) offer();
  }

  void offer() {
    Clock::at(std::max(paced_until_, Clock::now()), [this] { world_.fabric.offer(flow_.out.front(), world_, *this); });
  }

  // The flow's cap, times a log-normal factor with mean 1 that is drawn anew for each spell.
  double pace() {
    if (drift_ > 0 && Clock::now() >= next_drift_) {
      const double variance = std::log1p(drift_ * drift_);
      const double radius = std::sqrt(-2 * std::log1p(-world_.fabric.uniform_draw()));
      const double normal = radius * std::cos(2 * M_PI * world_.fabric.uniform_draw());
      drift_factor_ = std::exp(std::sqrt(variance) * normal - variance / 2);
      next_drift_ = Clock::now() + drift_time_;
    }
    return flow_.cap * drift_factor_;
  }

  std::optional<Frame> take_frame() override {
    const Queued first = queue_.front();
    queue_.pop_front();
    departed_ += first.fresh;
    // A frame that waited for the NIC does not hold up the next.
    const Picoseconds gap = from_seconds(static_cast<double>(first.payload) / pace());
    paced_until_ = std::max(paced_until_ + gap, was_backlogged_ ? Clock::now() : Clock::now() + gap);
    was_backlogged_ = !queue_.empty();
    if (was_backlogged_) offer();
    feed();
    events_.writable();
    if (first.payload > 0) ++world_.counters.packets;
    if (first.fresh < first.payload) ++world_.counters.retransmissions;
    if (world_.fabric.happens(loss_)) {
      ++world_.counters.losses;
      return std::nullopt;
    }
    return frame_of(first.segment, flow_.out, receiver_);
  }

  void answer(const Segment& segment) {
    if (!is_open_) return Clock::after(0, [this, segment] { sender_.take_in(segment); });
    world_.fabric.send(frame_of(segment, flow_.back, sender_));
  }

  Frame frame_of(const Segment& segment, const Route& route, TcpEnd& end) const {
    return {&route, &world_, framing_ + segment->GetSize(), [delay = stack_delay_, segment, &end](bool /*is_marked*/) {
              Clock::after(delay, [segment, &end] { end.take_in(segment); });
            }};
  }

  World& world_;
  const Schedule::Flow& flow_;
  Events events_;
  int64_t segment_bytes_;
  int64_t framing_;
  int64_t send_buffer_;
  int64_t receive_buffer_;
  int64_t unsent_limit_;
  Picoseconds stack_delay_;
  double loss_;
  double drift_;
  Picoseconds drift_time_;

  TcpEnd sender_;
  TcpEnd receiver_;
  bool is_open_ = false;
  int64_t fed_ = 0;       // To TCP.
  int64_t departed_ = 0;  // From the NIC.
  ns3::SequenceNumber32 highest_{1};
  std::deque<Queued> queue_;
  Picoseconds paced_until_ = 0;
  bool was_backlogged_ = false;
  double drift_factor_ = 1;
  Picoseconds next_drift_ = 0;
};

}  // namespace

std::unique_ptr<TcpStream> make_tcp_stream(World& world, const Schedule::Flow& flow, TcpStream::Events events) {
  run_ns3_on_clock();
  return std::make_unique<Ns3Stream>(world, flow, std::move(events));
}

}  // namespace gradwire::packet
