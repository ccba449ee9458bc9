#include "models/packet/switchml.h"

#include <algorithm>
#include <array>
#include <stdexcept>

namespace gradwire::packet {

using Values = std::vector<uint32_t>;  // Sums wrap, as the switch's do.

constexpr int64_t kElementBytes = sizeof(uint32_t);
constexpr size_t kMostChildren = 32;  // The width of a slot's bitmap.

// A switch sees only this: it knows nothing of which part of a tensor a packet holds.
struct SlotPacket {
  size_t slot;
  bool version;
  std::shared_ptr<const Values> values;
};

using SlotHandler = std::function<void(const SlotPacket&)>;

constexpr uint32_t mixed_bits(uint64_t number) {
  return static_cast<uint32_t>(((number + 1) * 0x9e3779b97f4a7c15) >> 32);
}

// A worker's element i is factor * mixed_bits(i) + offset. The true sum is then that of the workers' terms, which each
// can work out at once, and a contribution that is missing, doubled or from another place changes it.
struct Terms {
  uint32_t factor = 0;
  uint32_t offset = 0;

  uint32_t at(uint64_t index) const { return factor * mixed_bits(index) + offset; }
};

// The slots of one switch. Each has two versions, used in turn, so that a sum outlives the start of the next.
class SwitchMl::Pool {
 public:
  Pool(World& world, const Schedule::Pool& spec, Pool* parent)
      : world_(world),
        spec_(spec),
        parent_(parent),
        header_(world.schedule.integer("header")),
        delay_(world.schedule.duration("switchml.switch_delay")),
        slots_(world.schedule.integer("switchml.slots", 1)) {
    if (parent != nullptr) place_ = parent->adopt(spec.down, [this](const SlotPacket& sum) { take_sum(sum); });
  }

  // Returns the child's bit.
  size_t adopt(const Route& down, SlotHandler handler) {
    if (children_.size() == kMostChildren) throw std::invalid_argument("a pool has more than 32 children");
    children_.push_back({&down, std::move(handler)});
    return children_.size() - 1;
  }

  Pool& root() { return parent_ != nullptr ? parent_->root() : *this; }

  Frame frame_of(const Route& route, const SlotPacket& packet, std::function<void(bool)> arrive) const {
    return {&route, &world_, header_ + kElementBytes * static_cast<int64_t>(packet.values->size()), std::move(arrive)};
  }
  Frame frame_from(size_t child, const Route& up, const SlotPacket& packet) {
    return frame_of(up, packet, [this, child, packet](bool /*is_marked*/) {
      Clock::after(delay_, [this, child, packet] { add(child, packet); });
    });
  }

  Terms all_terms;  // At the root: of every worker, for them to check its sums.

 private:
  struct Child {
    const Route* down;
    SlotHandler handler;
  };
  struct Version {
    uint32_t contributors = 0;
    size_t count = 0;
    bool is_final = false;  // The values are the whole tree's sum.
    Values values;
  };

  void add(size_t child, const SlotPacket& packet) {
    Version& version = slots_[packet.slot][packet.version ? 1 : 0];
    const uint32_t bit = 1U << child;
    if ((version.contributors & bit) == 0) {
      version.contributors |= bit;
      // A child that uses one version has had the other's sum.
      slots_[packet.slot][packet.version ? 0 : 1].contributors &= ~bit;
      if (version.count % children_.size() == 0) version = {version.contributors, 0, false, {}};
      version.values.resize(packet.values->size());
      std::transform(version.values.begin(), version.values.end(), packet.values->begin(), version.values.begin(),
                     std::plus<>());
      ++version.count;
    }
    if (version.count < children_.size()) return;
    const SlotPacket sum{packet.slot, packet.version, std::make_shared<const Values>(version.values)};
    if (version.is_final) return send_down(children_[child], sum);
    if (parent_ == nullptr) return take_sum(sum);
    // A repeat gets here too, in case this sum or the answer was lost.
    world_.fabric.send(parent_->frame_from(place_, spec_.up, sum));
  }

  void take_sum(const SlotPacket& sum) {
    Version& version = slots_[sum.slot][sum.version ? 1 : 0];
    if (version.is_final) return;
    version.is_final = true;
    version.values = *sum.values;
    for (const Child& child : children_) send_down(child, sum);
  }

  void send_down(const Child& child, const SlotPacket& sum) {
    world_.fabric.send(frame_of(*child.down, sum, [&child, sum](bool /*is_marked*/) { child.handler(sum); }));
  }

  World& world_;
  const Schedule::Pool& spec_;
  Pool* parent_;
  size_t place_ = 0;
  int64_t header_;
  Picoseconds delay_;
  std::deque<Child> children_;
  std::vector<std::array<Version, 2>> slots_;
};

// One wire's share of a worker.
class SwitchMl::Channel : public Wire {
 public:
  Channel(const Schedule::Wire& spec, int64_t packets, Events events, Action posted)
      : wire(spec),
        ended(packets,
              [events = std::move(events)] {
                events.sent();
                events.began();
                events.received();
              }),
        posted_(std::move(posted)) {}

  void send() override {
    ++offered_;
    posted_();
  }
  void receive() override {
    ++buffers_;
    posted_();
  }
  // An all-reduce needs both its buffers.
  bool has(int64_t message) const { return message < std::min(offered_, buffers_); }

  const Schedule::Wire& wire;
  Completions ended;

 private:
  Action posted_;
  int64_t offered_ = 0;
  int64_t buffers_ = 0;
};

// A worker. It takes its channels' messages in turn and cuts them into bursts, the packets that it sends and sends
// again together. Burst j belongs to group j of the slots, modulo their number, and a group's sums release its next.
class SwitchMl::Host : private Sender {
 public:
  Host(World& world, const Schedule::Flow& flow, Pool& pool, int64_t message_bytes)
      : world_(world),
        flow_(flow),
        pool_(pool),
        place_(pool.adopt(flow.back, [this](const SlotPacket& sum) { take_sum(sum); })),
        terms_{mixed_bits(2 * flow.out.front()) | 1U, mixed_bits(2 * flow.out.front() + 1)},
        elements_(world.schedule.integer("switchml.elements", 1)),
        burst_packets_(world.schedule.integer("switchml.burst", 1)),
        burst_header_(world.schedule.integer("switchml.burst_header")),
        message_packets_(std::max<int64_t>(1, ceil_div(message_bytes, kElementBytes * elements_))),
        message_bursts_(ceil_div(message_packets_, burst_packets_)),
        latency_(world.schedule.duration("switchml.host_latency") / 2),
        timeout_(std::max<Picoseconds>(1, world.schedule.duration("switchml.timeout"))),
        slots_(world.schedule.integer("switchml.slots", burst_packets_)) {
    Terms& all = pool.root().all_terms;
    all = {all.factor + terms_.factor, all.offset + terms_.offset};
    for (int64_t first = 0; first + burst_packets_ <= static_cast<int64_t>(slots_.size()); first += burst_packets_) {
      const auto index = static_cast<int64_t>(groups_.size());
      groups_.emplace_back(first, index, [this, index] { time_out(groups_[index]); });
    }
  }

  std::unique_ptr<Wire> make_channel(const Schedule::Wire& wire, Wire::Events events) {
    auto channel = std::make_unique<Channel>(wire, message_packets_, std::move(events), [this] {
      for (Group& group : groups_) try_to_start(group);
    });
    channels_.push_back(channel.get());
    return channel;
  }

 private:
  struct Slot {
    bool version = true;
    bool is_awaited = false;
  };
  struct Group {
    Group(int64_t first, int64_t next, Action expired) : first_slot(first), burst(next), timer(std::move(expired)) {}

    int64_t first_slot;
    int64_t burst;
    Timer timer;
    bool has_exponents = false;  // Floats need an opening round, in which the workers agree on how to scale them.
    bool is_busy = false;
    bool is_repeat = false;
    int64_t packets = 0;
    int64_t awaited = 0;
    int64_t next_out = 0;  // Of its packets, while it is in the NIC's queue.
  };

  int64_t turn_of(const Group& group) const { return group.burst / message_bursts_; }
  Channel& channel_of(const Group& group) const { return *channels_[turn_of(group) % channels_.size()]; }
  int64_t message_of(const Group& group) const { return turn_of(group) / static_cast<int64_t>(channels_.size()); }
  uint64_t first_element(const Group& group, int64_t packet) const {
    return (group.burst * burst_packets_ + packet) * elements_;
  }

  void try_to_start(Group& group) {
    if (group.is_busy || !channel_of(group).has(message_of(group))) return;
    group.is_busy = true;
    group.is_repeat = false;
    const int64_t left = message_packets_ - group.burst % message_bursts_ * burst_packets_;
    group.packets = group.awaited = group.has_exponents ? std::min(left, burst_packets_) : 1;
    for (int64_t packet = 0; packet < group.packets; ++packet) {
      Slot& slot = slots_[group.first_slot + packet];
      slot = {!slot.version, true};
    }
    // The threads convert the values, and the NIC reads them and later writes their sums.
    const Picoseconds now = Clock::now();
    const auto bytes = static_cast<double>(group.has_exponents ? group.packets * elements_ * kElementBytes : 0);
    threads_free_ = std::max(threads_free_, now) + from_seconds(bytes / flow_.cap);
    const Schedule::Wire& wire = channel_of(group).wire;
    const Picoseconds ready = std::max({now + latency_, threads_free_, world_.buses.reserve(wire.sending, bytes),
                                        world_.buses.reserve(wire.receiving, bytes)});
    Clock::at(ready, [this, &group] { queue_for_nic(group); });
  }

  void queue_for_nic(Group& group) {
    group.next_out = 0;
    queue_.push_back(&group);
    offer();
  }

  void offer() {
    if (has_offered_ || queue_.empty()) return;
    has_offered_ = true;
    world_.fabric.offer(flow_.out.front(), world_, *this);
  }

  void time_out(Group& group) {
    ++world_.counters.timeouts;
    group.is_repeat = true;
    queue_for_nic(group);
  }

  std::optional<Frame> take_frame() override {
    has_offered_ = false;
    if (queue_.empty()) return std::nullopt;
    Group& group = *queue_.front();
    const int64_t packet = group.next_out++;
    Values values(group.has_exponents ? elements_ : 0);
    const uint64_t first = first_element(group, packet);
    for (size_t index = 0; index < values.size(); ++index) values[index] = terms_.at(first + index);
    const size_t slot = group.first_slot + packet;
    Frame frame =
        pool_.frame_from(place_, flow_.out, {slot, slots_[slot].version, std::make_shared<Values>(std::move(values))});
    if (packet == 0) frame.bytes += burst_header_;
    ++world_.counters.packets;
    if (group.is_repeat) ++world_.counters.retransmissions;
    if (group.next_out == group.packets) {
      queue_.pop_front();
      group.timer.start(timeout_);
    }
    offer();
    return frame;
  }

  void take_sum(const SlotPacket& sum) {
    Slot& slot = slots_[sum.slot];
    if (!slot.is_awaited || slot.version != sum.version) return;
    slot.is_awaited = false;
    Group& group = groups_[sum.slot / burst_packets_];
    check(*sum.values, first_element(group, static_cast<int64_t>(sum.slot) - group.first_slot));
    if (--group.awaited > 0) return;
    group.timer.cancel();
    // A repeat that has not left is no longer needed.
    if (group.next_out < group.packets) queue_.erase(std::find(queue_.begin(), queue_.end(), &group));
    Clock::after(latency_, [this, &group] {
      group.is_busy = false;
      if (group.has_exponents) {
        channel_of(group).ended.add(message_of(group), group.packets);
        group.burst += static_cast<int64_t>(groups_.size());
      }
      group.has_exponents = true;
      try_to_start(group);
    });
  }

  void check(const Values& sums, uint64_t first) {
    const Terms all = pool_.root().all_terms;
    int64_t wrong = 0;
    for (size_t index = 0; index < sums.size(); ++index) wrong += sums[index] != all.at(first + index) ? 1 : 0;
    world_.counters.sums += static_cast<int64_t>(sums.size());
    world_.counters.wrong_sums += wrong;
  }

  World& world_;
  const Schedule::Flow& flow_;
  Pool& pool_;
  size_t place_;
  Terms terms_;
  int64_t elements_;  // Of a packet.
  int64_t burst_packets_;
  int64_t burst_header_;
  int64_t message_packets_;
  int64_t message_bursts_;
  Picoseconds latency_;  // Each way.
  Picoseconds timeout_;

  std::vector<Slot> slots_;
  std::deque<Group> groups_;
  std::vector<Channel*> channels_;
  std::deque<Group*> queue_;
  bool has_offered_ = false;
  Picoseconds threads_free_ = 0;
};

SwitchMl::SwitchMl(World& world) : world_(world) {
  for (const Schedule::Pool& spec : world.schedule.pools)
    pools_.push_back(std::make_unique<Pool>(world, spec, spec.parent < 0 ? nullptr : pools_[spec.parent].get()));
}

SwitchMl::~SwitchMl() = default;

std::unique_ptr<Wire> SwitchMl::make_wire(const Schedule::Connection& connection, Wire::Events events) {
  const Schedule::Wire& wire = connection.wire;
  const int64_t bytes = ceil_div(wire.message_bytes, static_cast<int64_t>(wire.flows.size()));
  return make_split_wire(wire.flows.size(), std::move(events), [&](size_t lane, Wire::Events own) {
    const Schedule::Flow& flow = wire.flows[lane];
    std::unique_ptr<Host>& host = hosts_[{flow.pool, flow.out.front()}];
    if (!host) host = std::make_unique<Host>(world_, flow, *pools_[flow.pool], bytes);
    return host->make_channel(wire, std::move(own));
  });
}

}  // namespace gradwire::packet
