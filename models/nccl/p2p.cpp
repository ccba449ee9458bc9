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
  explicit Pairs(Layout& layout) : layout_(layout) {
    const Communicator& comm = layout.comm;
    std::unordered_map<GpuId, Place> places;
    for (const Island& island : comm.islands) {
      for (int member = 0; member < std::ssize(island.members); ++member) {
        places[island.members[member]] = {
            &island,
            comm.nodes() > 1 ? endpoint_of(layout.cluster(), island, island.graph->nearest[member]) : Endpoint()};
      }
    }
    for (const GpuId gpu : comm.gpus) places_.push_back(places[gpu]);
    keeps_to_rails_ =
        comm.nodes() > 1 && comm.most_members > 1 && layout.settings().integer("NCCL_P2P_PXN_LEVEL", 2, 0, 2) == 2;

    const int peers = layout.op == Op::kAllToAll ? comm.ranks() : 1;
    const int channels = p2p_channels(layout.settings(), comm);
    lanes = std::clamp(kBatch * channels / layout.choice.channels, 1, std::max(1, peers - 1));
    // Sending and receiving split each block, and pairs on the same channels split those halves.
    const double sharers =
        std::max(1.0, 1.0 * (lanes == peers - 1 ? peers : lanes) * layout.choice.channels / channels);
    block_share = layout.constants().number("nccl.p2p.block_share") * layout.choice.channels / sharers;
  }

  const Path& path(int from, int to) {
    const GpuId source = layout_.comm.gpus[from];
    const GpuId target = layout_.comm.gpus[to];
    if (places_[from].island == places_[to].island) {
      layout_.transports().local_path(source, target, layout_.traffic(0), path_);
    } else {
      layout_.transports().network_path(way_out(from, places_[to].own.nic), places_[to].own, layout_.traffic(0), path_);
    }
    return path_;
  }

  int lanes = 1;  // Pairs that a rank sends to at once.
  double block_share = 1;

 private:
  struct Place {
    const Island* island;
    Endpoint own;
  };

  // With PXN a rank sends from the target's rail.
  Endpoint way_out(int from, NetDevice target) const {
    const Place& place = places_[from];
    const GpuId source = layout_.comm.gpus[from];
    if (place.own.gpu != source) return {source, place.own.nic, place.own.gpu};
    if (!keeps_to_rails_ || place.own.nic.first_port == target.first_port) return place.own;
    for (const Gateway gateway : place.island->graph->nearest) {
      if (gateway.first_port != target.first_port) continue;
      const Endpoint relay = endpoint_of(layout_.cluster(), *place.island, gateway);
      if (relay.nic.node != place.own.nic.node) continue;
      if (layout_.transports().can_relay(source, relay.gpu, relay.nic)) return {source, relay.nic, relay.gpu};
    }
    return place.own;
  }

  Layout& layout_;
  std::vector<Place> places_;
  bool keeps_to_rails_ = false;
  Path path_;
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

void lay_p2p(Layout& layout) {
  const int n = layout.comm.ranks();
  const bool is_all_to_all = layout.op == Op::kAllToAll;
  const int rounds = is_all_to_all ? n - 1 : 1;
  const int senders = layout.op == Op::kSend ? 1 : n;
  const PeerSchedule schedule(layout.comm);
  Pairs pairs(layout);

  // By [rank * rounds + round].
  std::vector<ConnectionId> sent(static_cast<size_t>(n) * rounds);
  std::vector<ConnectionId> received(sent.size());
  for (int rank = 0; rank < senders; ++rank) {
    for (int round = 0; round < rounds; ++round) {
      const int target = is_all_to_all ? schedule.target(rank, round + 1) : (rank + 1) % n;
      sent[rank * rounds + round] = received[target * rounds + round] = layout.connect(pairs.path(rank, target));
    }
  }
  const auto add_lanes = [&](int rank, bool sends) {
    for (int lane = 0; lane < pairs.lanes; ++lane) {
      layout.add_block(layout.comm.gpus[rank], pairs.block_share);
      for (int round = lane; round < rounds; round += pairs.lanes) {
        const size_t at = rank * rounds + round;
        layout.wiring().add_stage({&received[at], sends ? 0U : 1U}, {&sent[at], sends ? 1U : 0U});
      }
    }
  };
  for (int rank = 0; rank < senders; ++rank) {
    add_lanes(rank, true);
    add_lanes((rank + 1) % n, false);
  }
}

AllToAllLoads all_to_all_loads(const Hardware& hardware, const Communicator& comm, Choice choice) {
  Layout layout(hardware, comm, Op::kAllToAll, choice);
  Pairs pairs(layout);
  const int n = comm.ranks();
  const int group_size = PeerSchedule(comm).group_size();
  const int groups = n / group_size;
  const int stride = static_cast<int>(ceil_div(int64_t{n} * n, kMostPairs));
  AllToAllLoads result{.per_slice = layout.step_overhead(),
                       .pair_rate = Rate(kUnlimited),
                       .turns = (n - 1.0) / pairs.lanes,
                       .efficiency = layout.wiring().efficiency};
  for (const GpuId gpu : comm.gpus)
    result.pair_rate = std::min(result.pair_rate, layout.block_rate(gpu) * pairs.block_share);

  std::vector<double> loads(hardware.cluster.link_count());
  const auto add_pair = [&](int from, int to, int weight) {
    const Path& path = pairs.path(from, to);
    for (const Leg* leg : {&path.store, &path.wire, &path.load}) {
      for (const Use& use : leg->uses) loads[use.resource] += weight * use.coefficient;
    }
    result.latency = std::max(result.latency, layout.fence() + path.timing.latency + path.timing.message_time);
    result.per_slice = std::max(result.per_slice, path.timing.message_time);
    result.pair_rate = std::min(result.pair_rate, path.wire.cap);
  };
  // Near groups are unlike far ones, so the stride grows with the distance either way round.
  for (int shift = 0; shift < groups;) {
    const int weight = std::clamp(std::min(shift, (groups - shift) / 2), 1, stride);
    for (int from = 0; from < n; ++from) {
      const int first = (from / group_size + shift + weight / 2) % groups * group_size;
      for (int to = first; to < first + group_size; ++to) {
        if (to != from) add_pair(from, to, weight);
      }
    }
    shift += weight;
  }
  for (ResourceId link = 0; link < loads.size(); ++link) {
    if (loads[link] > 0) result.loads.push_back({link, loads[link]});
  }
  return result;
}

}  // namespace gradwire::nccl
