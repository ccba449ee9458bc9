#include "models/nccl/p2p.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <unordered_map>

#include "models/nccl/chunking.h"

namespace gradwire::nccl {
namespace {

// A channel runs a batch of this many sends, and as many receives, at once.
constexpr int kBatch = 8;
// Beyond this many pairs, each round that is looked at stands for several.
constexpr int64_t kMostPairs = 8'000'000;

// Finds the path of any pair of ranks. One connection stands for all of the pair's channels.
class Pairs {
 public:
  explicit Pairs(ChannelBuilder& builder) : builder_(builder) {
    const Communicator& comm = builder.comm;
    std::unordered_map<GpuId, Place> places;
    for (const Island& island : comm.islands) {
      for (int member = 0; member < std::ssize(island.members); ++member) {
        places[island.members[member]] = {
            &island,
            comm.nodes() > 1 ? endpoint_of(builder.cluster(), island, island.graph->nearest[member]) : Endpoint()};
      }
    }
    for (const GpuId gpu : comm.gpus) places_.push_back(places[gpu]);
    keeps_to_rails_ =
        comm.nodes() > 1 && comm.most_members > 1 && builder.settings().integer("NCCL_P2P_PXN_LEVEL", 2, 0, 2) == 2;

    const int peers = builder.op == Op::kAllToAll ? comm.ranks() : 1;
    const int channels = p2p_channels(builder.settings(), comm);
    const int others = std::max(1, peers - 1);
    // A batch that is not full gives each pair more warps, so the batches are in effect all alike.
    const int64_t batches = ceil_div(others, std::max(1, kBatch * channels / builder.choice.channels));
    lanes = static_cast<int>(ceil_div(others, batches));
    // Sending and receiving split each block, and pairs on the same channels split those halves.
    const double sharers =
        std::max(1.0, 1.0 * (lanes == peers - 1 ? peers : lanes) * builder.choice.channels / channels);
    block_share = builder.constants().number("nccl.p2p.block_share") * builder.choice.channels / sharers;
  }

  const Path& path(int from, int to) {
    const GpuId source = builder_.comm.gpus[from];
    const GpuId target = builder_.comm.gpus[to];
    if (is_local(from, to)) {
      builder_.transports().local_path(source, target, builder_.traffic(0), path_);
    } else {
      builder_.transports().network_path(way_out(from, to), way_in(to), builder_.traffic(0), path_);
    }
    return path_;
  }

  bool is_local(int from, int to) const { return places_[from].island == places_[to].island; }
  const Endpoint& way_in(int to) const { return places_[to].own; }

  // With PXN a rank sends from the target's rail.
  Endpoint way_out(int from, int to) const {
    const NetDevice target = way_in(to).nic;
    const Place& place = places_[from];
    const GpuId source = builder_.comm.gpus[from];
    if (place.own.gpu != source) return {source, place.own.nic, place.own.gpu};
    if (!keeps_to_rails_ || place.own.nic.first_port == target.first_port) return place.own;
    for (const Gateway gateway : place.island->graph->nearest) {
      if (gateway.first_port != target.first_port) continue;
      const Endpoint relay = endpoint_of(builder_.cluster(), *place.island, gateway);
      if (relay.nic.node != place.own.nic.node) continue;
      if (builder_.transports().can_relay(source, relay.gpu, relay.nic)) return {source, relay.nic, relay.gpu};
    }
    return place.own;
  }

  int lanes = 1;  // Pairs that a rank sends to at once.
  double block_share = 1;

 private:
  struct Place {
    const Island* island;
    Endpoint own;
  };

  ChannelBuilder& builder_;
  std::vector<Place> places_;
  bool keeps_to_rails_ = false;
  Path path_;
};

// Adds up the paths of many pairs. What lies inside the nodes is the same for all that leave or arrive by one NIC, so
// those parts are only counted, and are laid once at the end.
class LoadCounter {
 public:
  LoadCounter(ChannelBuilder& builder, Pairs& pairs, AllToAllLoads& result)
      : builder_(builder),
        pairs_(pairs),
        result_(result),
        traffic_(builder.traffic(0)),
        has_sockets_(is_kernel_tcp(builder.cluster().spec().transport)),
        loads_(builder.cluster().link_count()),
        departures_(builder.comm.ranks()),
        arrivals_(builder.comm.ranks()) {}

  void add(int from, int to, int weight) {
    if (has_sockets_ || pairs_.is_local(from, to)) {
      const Path& path = pairs_.path(from, to);
      add_loads(path, weight);
      add_timing(path);
      return;
    }
    Side& departure = departure_of(from, to);
    Side& arrival = arrivals_[to];
    departure.pairs += weight;
    arrival.pairs += weight;
    part_.wire.uses.clear();
    const Duration flight = builder_.transports().add_crossing(departure.end, pairs_.way_in(to), traffic_, part_);
    for (const Use& use : part_.wire.uses) loads_[use.resource] += weight * use.coefficient;
    if (flight <= departure.longest_flight && flight <= arrival.longest_flight) return;
    add_timing(pairs_.path(from, to));
    for (Side* side : {&departure, &arrival}) side->longest_flight = std::max(side->longest_flight, flight);
  }

  void finish() {
    for (int rank = 0; rank < builder_.comm.ranks(); ++rank) {
      for (const Side& departure : departures_[rank]) {
        if (departure.pairs == 0) continue;
        part_.clear();
        builder_.transports().add_sending_side(departure.end, traffic_.inflation, part_);
        add_loads(part_, departure.pairs);
      }
      if (arrivals_[rank].pairs == 0) continue;
      part_.clear();
      builder_.transports().add_receiving_side(pairs_.way_in(rank), traffic_.inflation, part_);
      add_loads(part_, arrivals_[rank].pairs);
    }
    for (ResourceId link = 0; link < loads_.size(); ++link) {
      if (loads_[link] > 0) result_.loads.push_back({link, loads_[link]});
    }
  }

 private:
  struct Side {
    Endpoint end;
    int pairs = 0;
    Duration longest_flight{-1};
  };

  Side& departure_of(int from, int to) {
    std::vector<Side>& by_rail = departures_[from];
    const size_t rail = pairs_.way_in(to).nic.first_port;
    if (rail >= by_rail.size()) by_rail.resize(rail + 1);
    if (by_rail[rail].pairs == 0) by_rail[rail].end = pairs_.way_out(from, to);
    return by_rail[rail];
  }

  void add_loads(const Path& path, int weight) {
    for (const Leg* leg : {&path.store, &path.wire, &path.load}) {
      for (const Use& use : leg->uses) loads_[use.resource] += weight * use.coefficient;
    }
  }

  void add_timing(const Path& path) {
    result_.latency = std::max(result_.latency, builder_.fence() + path.timing.latency);
    result_.pair_rate = std::min(result_.pair_rate, path.wire.cap);
    result_.lone_rate = std::min(result_.lone_rate, path.wire.cap);
    result_.credit_latency = std::max(result_.credit_latency, path.timing.credit_latency);
    if (path.timing.has_wire) result_.messages = path.timing.messages;
  }

  ChannelBuilder& builder_;
  Pairs& pairs_;
  AllToAllLoads& result_;
  Traffic traffic_;
  bool has_sockets_;
  std::vector<double> loads_;
  std::vector<std::vector<Side>> departures_;  // By rank, and by the target's rail.
  std::vector<Side> arrivals_;
  Path part_;
};

}  // namespace

PeerSchedule::PeerSchedule(const Communicator& comm) : group_size_(comm.nodes() == 1 ? comm.ranks() : 8) {
  for (const Island& island : comm.islands)
    group_size_ = std::gcd(group_size_, static_cast<int>(island.members.size()));
  const int groups = comm.ranks() / group_size_;
  const auto span = static_cast<int>(std::bit_ceil(static_cast<unsigned>(groups)));
  // Triangular numbers visit every residue of a power of two.
  for (int step = 0, shift = 0; step < span; shift = (shift + ++step) % span) {
    if (shift < groups) group_shifts_.push_back(shift);
  }
}

int PeerSchedule::target(int rank, int round) const {
  const int group = (rank / group_size_ + group_shifts_[round / group_size_]) % static_cast<int>(group_shifts_.size());
  return group * group_size_ + (rank + round) % group_size_;
}

void connect_p2p(ChannelBuilder& builder) {
  const int n = builder.comm.ranks();
  const bool is_all_to_all = builder.op == Op::kAllToAll;
  const int rounds = is_all_to_all ? n - 1 : 1;
  const int senders = builder.op == Op::kSend ? 1 : n;
  const PeerSchedule schedule(builder.comm);
  Pairs pairs(builder);

  // By [rank * rounds + round].
  std::vector<ConnectionId> sent(static_cast<size_t>(n) * rounds);
  std::vector<ConnectionId> received(sent.size());
  for (int rank = 0; rank < senders; ++rank) {
    for (int round = 0; round < rounds; ++round) {
      const int target = is_all_to_all ? schedule.target(rank, round + 1) : (rank + 1) % n;
      sent[rank * rounds + round] = received[target * rounds + round] = builder.connect(pairs.path(rank, target));
    }
  }
  const auto add_lanes = [&](int rank, bool sends) {
    for (int lane = 0; lane < pairs.lanes; ++lane) {
      builder.add_half_block(builder.comm.gpus[rank], pairs.block_share);
      for (int round = lane; round < rounds; round += pairs.lanes) {
        const size_t at = rank * rounds + round;
        builder.wiring().add_primitive({&received[at], sends ? 0U : 1U}, {&sent[at], sends ? 1U : 0U});
      }
    }
  };
  for (int rank = 0; rank < senders; ++rank) {
    add_lanes(rank, true);
    add_lanes((rank + 1) % n, false);
  }
}

AllToAllLoads all_to_all_loads(const Hardware& hardware, const Communicator& comm, Choice choice) {
  ChannelBuilder builder(hardware, comm, Op::kAllToAll, choice);
  Pairs pairs(builder);
  const int n = comm.ranks();
  const int group_size = PeerSchedule(comm).group_size();
  const int groups = n / group_size;
  const int stride = static_cast<int>(ceil_div(int64_t{n} * n, kMostPairs));
  AllToAllLoads result{.per_slice = builder.step_overhead(),
                       .pair_rate = Rate(kUnlimited),
                       .batches = (n - 1.0) / pairs.lanes,
                       .efficiency = builder.wiring().efficiency};
  for (const GpuId gpu : comm.gpus)
    result.pair_rate = std::min(result.pair_rate, builder.block_rate(gpu) * pairs.block_share);

  result.lone_rate = result.pair_rate * builder.constants().number("nccl.lone_direction_gain");
  LoadCounter counter(builder, pairs, result);
  // Near groups are unlike far ones, so the stride grows with the distance either way round.
  for (int shift = 0; shift < groups;) {
    const int weight = std::clamp(std::min(shift, (groups - shift) / 2), 1, stride);
    for (int from = 0; from < n; ++from) {
      const int first = (from / group_size + shift + weight / 2) % groups * group_size;
      for (int to = first; to < first + group_size; ++to) {
        if (to != from) counter.add(from, to, weight);
      }
    }
    shift += weight;
  }
  counter.finish();
  return result;
}

}  // namespace gradwire::nccl
