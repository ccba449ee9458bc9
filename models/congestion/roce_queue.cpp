#include "models/congestion/roce_queue.h"

#include <deque>
#include <vector>

#include "sim/hash.h"

namespace gradwire {
namespace {

constexpr double kMostSampledFlows = 32;
// For one length of flow, over all its trials. Each takes some 30 ns.
constexpr double kMostSampledPackets = 1 << 16;
constexpr int kMostTrials = 8;
// A fast flow's packets count as one for up to so many seconds, which is less than a NIC takes to react.
constexpr double kLongestTrain = 2e-6;
// A trial ends once each packet has been sent this often on average.
constexpr int64_t kMostSendings = 20;

// Some of a queue's flows, with their share of its link and of its buffer. Amounts are packets, and rates are packets
// a picosecond.
struct Sample {
  int flows;
  int batches;
  int64_t packets;  // Of each flow.
  int64_t window;
  double room;
  double capacity;
  double offered;
  double share;  // See StandingQueue.
  double line_rate;
  int64_t train;  // Real packets in each, any of which may be marked. A power of two.
  bool is_recurring;

  int64_t total() const { return packets * batches * flows; }
};

// Time goes in steps, in each of which the senders add some packets and the link takes a few.
class QueueTrial {
 public:
  QueueTrial(const RoceQueues::Rules& rules, const Sample& sample, uint64_t draw)
      : rules_(rules),
        sample_(sample),
        draw_(draw),
        served_in_step_(std::max(4, sample.flows / 2)),
        step_(served_in_step_ / sample.capacity),
        flows_(sample.flows, Flow{Dcqcn(rules.dcqcn)}) {}

  // A recurring call is the second of two. Its flows keep their rates through a pause as long as the first.
  RoceQueues::Delay run() {
    const RoceQueues::Delay first = run_call();
    if (!sample_.is_recurring || first.collapses) return first;
    now_ *= 2;
    queue_.clear();
    queued_ = 0;
    sent_ = delivered_ = 0;
    has_dropped_ = false;
    for (Flow& flow : flows_) flow = {.dcqcn = flow.dcqcn, .batch_end = sample_.packets * sample_.batches};
    return run_call();
  }

 private:
  RoceQueues::Delay run_call() {
    const double start = now_;
    const double ports_rate = sample_.offered / sample_.share;
    const double elsewhere = static_cast<double>(sample_.total()) * (1 / sample_.share - 1);
    for (; delivered_ < sample_.total() && sent_ < kMostSendings * sample_.total(); now_ += step_) {
      // Whatever these flows leave of the senders' ports goes to the others.
      send(ports_rate * (now_ - start) - static_cast<double>(sent_) < elsewhere ? sample_.offered : ports_rate);
      if (queue_.empty()) skip_to_timeout();
      serve();
    }
    const double done = static_cast<double>(std::max<int64_t>(1, delivered_));
    const double late = ((last_delivery_ - start) / done - 1 / sample_.capacity) * static_cast<double>(sample_.total());
    return {std::max(0.0, late - step_) * 1e-12, has_dropped_, delivered_ < sample_.total()};
  }

  struct Flow {
    Dcqcn dcqcn;
    double credit = 1;  // Packets that its rate allows now.
    int64_t next = 0;
    int64_t expected = 0;  // By the receiver.
    int64_t batch_end = 0;
    double last_heard = 0;
    double next_cnp = 0;
    double next_nak = 0;
  };
  struct Packet {
    Flow* flow;
    int64_t number;
  };

  bool has_data(const Flow& flow) const {
    return flow.next < std::min(sample_.packets * sample_.batches, flow.expected + sample_.window);
  }

  void give_credit() {
    const auto now = static_cast<int64_t>(now_);
    const double line_rate = sample_.line_rate;
    const double step = step_;
    for (Flow& flow : flows_) flow.credit = std::min(flow.credit, 1.0) + flow.dcqcn.rate(now) * line_rate * step;
  }

  void time_out() {
    for (Flow& flow : flows_) {
      if (flow.next == flow.expected) flow.last_heard = now_;
      if (now_ >= flow.last_heard + static_cast<double>(rules_.timeout)) flow.next = flow.expected;
    }
  }

  void send(double offered) {
    give_credit();
    if (!rules_.pauses) time_out();
    ports_credit_ = std::min(ports_credit_, 1.0) + offered * step_;
    // The senders' ports take their flows in turn.
    for (int passed_over = 0; ports_credit_ >= 1 && passed_over++ < sample_.flows;) {
      const bool is_full = queued_ >= sample_.room;
      if (is_full && rules_.pauses) return;
      Flow& flow = flows_[turn_];
      turn_ = turn_ + 1 < sample_.flows ? turn_ + 1 : 0;
      if (flow.credit < 1 || !has_data(flow)) continue;
      // The next batch has queue pairs of its own, which start at the line's rate.
      if (flow.next == flow.batch_end) flow.dcqcn = Dcqcn(rules_.dcqcn), flow.batch_end += sample_.packets;
      has_dropped_ |= is_full;
      if (!is_full) queue_.push_back({&flow, flow.next}), ++queued_;
      ++flow.next, ++sent_;
      --flow.credit, --ports_credit_;
      passed_over = 0;
    }
  }

  void skip_to_timeout() {
    double first = kUnlimited;
    for (const Flow& flow : flows_) {
      if (has_data(flow)) return;
      if (flow.expected < flow.next) first = std::min(first, flow.last_heard + static_cast<double>(rules_.timeout));
    }
    if (first < kUnlimited) now_ = std::max(now_, first);
  }

  bool is_marked() {
    const double wait = queued_ / sample_.capacity * 1e-12;
    if (!rules_.marks || wait <= rules_.ecn_low) return false;
    if (wait > rules_.ecn_high) return true;
    const double each = rules_.ecn_probability * (wait - rules_.ecn_low) / (rules_.ecn_high - rules_.ecn_low);
    double unmarked = 1 - each;
    for (int64_t packets = 1; packets < sample_.train; packets *= 2) unmarked *= unmarked;
    return uniform_draw(scramble(++draw_)) > unmarked;
  }

  void serve() {
    for (int served = 1; served <= served_in_step_ && !queue_.empty(); ++served) {
      const auto [flow, number] = queue_.front();
      queue_.pop_front();
      --queued_;
      const double time = now_ + served / sample_.capacity;
      if (time >= flow->next_cnp && is_marked()) {
        flow->next_cnp = time + static_cast<double>(rules_.cnp_interval);
        flow->dcqcn.notify(static_cast<int64_t>(time));
      }
      if (number == flow->expected) {
        flow->next = std::max(flow->next, ++flow->expected);
        flow->next_nak = 0;
        flow->last_heard = last_delivery_ = time;
        ++delivered_;
      } else if (number > flow->expected && time >= flow->next_nak) {
        flow->next_nak = time + static_cast<double>(rules_.nak_interval);
        flow->next = flow->expected;
      }
    }
  }

  const RoceQueues::Rules& rules_;
  Sample sample_;
  uint64_t draw_;
  int served_in_step_;
  double step_;
  std::vector<Flow> flows_;
  std::deque<Packet> queue_;
  double queued_ = 0;  // A deque is slow to say its size.
  int turn_ = 0;
  double ports_credit_ = 0;
  double now_ = 0;
  double last_delivery_ = 0;
  int64_t sent_ = 0;
  int64_t delivered_ = 0;
  bool has_dropped_ = false;
};

// The call waits for the worst of its full links. Of t trials in order, the i-th is the worst of n draws among them
// with chance (i / t)^n - ((i - 1) / t)^n.
RoceQueues::Delay worst_of_links(const RoceQueues::Rules& rules, const Sample& sample, double links) {
  const int trials =
      static_cast<int>(std::clamp<double>(kMostSampledPackets / static_cast<double>(sample.total()), 1, kMostTrials));
  RoceQueues::Delay worst;
  std::vector<double> delays;
  delays.reserve(trials);
  for (int trial = 0; trial < trials; ++trial) {
    const RoceQueues::Delay one = QueueTrial(rules, sample, hash_of(trial)).run();
    delays.push_back(one.seconds);
    worst.drops |= one.drops;
    worst.collapses |= one.collapses;
  }
  std::ranges::sort(delays);
  for (int index = 0; index < trials; ++index)
    worst.seconds += delays[index] * (std::pow((index + 1.0) / trials, links) - std::pow(1.0 * index / trials, links));
  return worst;
}

// To one of so many steps in each doubling, so that queues that hardly differ share their trials.
double on_grid(double value, double steps) { return std::exp2(std::round(std::log2(value) * steps) / steps); }

}  // namespace

RoceQueues::RoceQueues(const nccl::Hardware& hardware, const PacketOptions& options) : constants_(hardware.constants) {
  const bool is_roce = hardware.cluster.spec().transport == Transport::kRoce;
  const auto picoseconds = [&](const char* name) { return constants_.duration(name).count(); };
  rules_.pauses = options.pfc;
  rules_.marks = options.dcqcn && is_roce;
  rules_.packet_bytes =
      (hardware.cluster.fabric().spec().mtu + constants_.bytes(is_roce ? "roce.header" : "infiniband.header")).real();
  if (!rules_.pauses) {
    rules_.nak_interval = picoseconds("packet.nak_interval");
    rules_.timeout = seconds(verbs_timeout(hardware.settings)).count();
  }
  if (!rules_.marks) return;
  rules_.ecn_low = in_seconds(constants_.duration("packet.ecn_low"));
  rules_.ecn_high = in_seconds(constants_.duration("packet.ecn_high"));
  rules_.ecn_probability = constants_.number("packet.ecn_probability");
  rules_.cnp_interval = picoseconds("dcqcn.cnp_interval");
  rules_.dcqcn = {.gain = constants_.number("dcqcn.gain"),
                  .alpha_period = picoseconds("dcqcn.alpha_period"),
                  .decrease_period = picoseconds("dcqcn.decrease_period"),
                  .increase_period = picoseconds("dcqcn.increase_period"),
                  .additive_step = constants_.number("dcqcn.additive_step"),
                  .hyper_step = constants_.number("dcqcn.hyper_step"),
                  .least_rate = constants_.number("dcqcn.least_rate")};
}

// Flows are tried at lengths that are powers of two, and the delay is taken to be linear between those and beyond.
RoceQueues::Delay RoceQueues::delay(const StandingQueue& queue) {
  const double room = rules_.pauses ? bytes_until_pause(queue, constants_) : bytes_until_drop(queue, constants_);
  const double longest = queue.flows * std::min(queue.window, queue.bytes * (1 - 1 / queue.overload));
  const bool is_marked = rules_.marks && longest > rules_.ecn_low * queue.capacity;
  if (!is_marked && (rules_.pauses || longest < room)) return {};

  const double flows = std::round(std::min(queue.flows, kMostSampledFlows));
  const double share = flows / queue.flows;
  const double flow_rate = on_grid(queue.capacity / queue.flows / queue.line_rate, 16) * queue.line_rate;
  const double train = std::exp2(std::floor(std::log2(std::max(1.0, flow_rate * kLongestTrain / rules_.packet_bytes))));
  const double unit = train * rules_.packet_bytes;
  const double per_picosecond = 1e-12 / unit;
  const double capacity = flow_rate * flows * per_picosecond;
  const double overload = 1 + on_grid(queue.overload - 1, 4);
  const double sample_room = std::max(flows, on_grid(room * share / unit, 4));
  const double window = std::ceil(on_grid(queue.window / unit, 4));
  const double links = on_grid(std::min(queue.links, kMostTrials), 1);
  const double crossing = on_grid(queue.share, 8);
  // Later batches fare like the second.
  const int batches = std::min(queue.batches, 2);
  const auto delay_of = [&](double packets) {
    const std::array<double, 12> key{
        crossing, queue.is_recurring ? 1.0 : 0, train,       queue.line_rate, flows,    1.0 * batches,
        packets,  std::min(window, packets),    sample_room, capacity,        overload, links};
    const auto [entry, is_new] = known_.try_emplace(key);
    if (!is_new) return entry->second;
    const Sample sample{.flows = static_cast<int>(flows),
                        .batches = batches,
                        .packets = static_cast<int64_t>(packets),
                        .window = static_cast<int64_t>(window),
                        .room = sample_room,
                        .capacity = capacity,
                        .offered = capacity * overload,
                        .share = crossing,
                        .line_rate = queue.line_rate * per_picosecond,
                        .train = static_cast<int64_t>(train),
                        .is_recurring = queue.is_recurring};
    return entry->second = worst_of_links(rules_, sample, links);
  };

  const double packets = std::max(1.0, queue.bytes / unit);
  const double shorter = std::exp2(std::floor(std::log2(std::min(packets, kMostSampledPackets / flows / batches / 2))));
  const double from = delay_of(shorter).seconds;
  Delay delay = delay_of(2 * shorter);
  double slope = (delay.seconds - from) / shorter;
  // DCQCN settles, so a longer flow loses no greater share.
  if (packets > 2 * shorter) slope = std::clamp(slope, 0.0, delay.seconds / (2 * shorter));
  delay.seconds = (delay.seconds + slope * (packets - 2 * shorter)) * queue.batches / batches;
  return delay;
}

}  // namespace gradwire
