#include "models/nccl/chunking.h"

#include <algorithm>
#include <bit>

// The rules are those of NCCL's enqueue.cc.
namespace gradwire::nccl {
namespace {

constexpr int64_t kKib = 1024;

int power_of_two_above(int64_t value) { return static_cast<int>(std::bit_ceil(static_cast<uint64_t>(value))); }
int levels_of(const Communicator& comm) { return std::bit_width(static_cast<unsigned>(comm.nodes())) - 1; }

bool has_double_slices(Op op, Method method) {
  return method == Method{Algorithm::kRing, Protocol::kSimple} && op != Op::kBroadcast && op != Op::kReduce;
}

int64_t step_payload(const Settings& settings, Protocol protocol) {
  const auto step = [&](const char* variable, int64_t fallback) {
    return settings.integer(variable, fallback, 8 * kKib, int64_t{1} << 31) / kSteps;
  };
  if (protocol == Protocol::kLl) return step("NCCL_LL_BUFFSIZE", 512 * kKib) / 2;
  if (protocol == Protocol::kLl128) return step("NCCL_LL128_BUFFSIZE", 4800 * kKib) * 120 / 128;
  return step("NCCL_BUFFSIZE", 4096 * kKib);
}

int64_t p2p_step(const Settings& settings, const Communicator& comm) {
  const int64_t on_network = comm.is_grace_blackwell ? 256 * kKib : 128 * kKib;
  if (comm.nodes() > 1) return settings.integer("NCCL_P2P_NET_CHUNKSIZE", on_network, kKib, 1 << 30);
  return comm.intra == Distance::kNvl ? 512 * kKib : 128 * kKib;
}

int channels_per_peer(const Settings& settings, const Communicator& comm) {
  const int all = p2p_channels(settings, comm);
  if (comm.nodes() == 1) return comm.intra == Distance::kNvl ? all : std::min(all, 2);
  // A channel for each 14 GB/s of a GPU's NIC.
  const double nic = comm.speed * comm.graph_channels / std::max(1, comm.heads);
  const int wanted = settings.since(20) ? std::max(2, static_cast<int>(std::ceil(nic / 14))) : 2;
  int each = power_of_two_above(settings.integer("NCCL_NCHANNELS_PER_NET_PEER", wanted, 1, 64));
  // From 2.28 all peers must fit in one batch of each channel, and in that release with room to spare.
  const int room = settings.since(29) ? all : all - 1;
  while (settings.since(28) && each > 1 && each * ceil_div(comm.ranks(), 8) > room) each /= 2;
  return each;
}

int64_t bytes_per_peer(const Communicator& comm, Call call) {
  return call.op == Op::kAllToAll ? ceil_div(call.size.count(), comm.ranks()) : call.size.count();
}

int p2p_parts(const Settings& settings, const Communicator& comm, Call call) {
  const int64_t bytes = bytes_per_peer(comm, call);
  const int64_t step = p2p_step(settings, comm);
  const int most = channels_per_peer(settings, comm);
  int64_t parts = most;
  while (parts > 1 && parts * comm.ranks() > p2p_channels(settings, comm)) parts /= 2;
  parts = std::clamp<int64_t>(ceil_div(bytes, comm.nodes() > 1 ? step / 2 : step / 8), 1, parts);
  while (2 * parts <= most && bytes > parts * (comm.nodes() > 1 ? step : 32 * step)) parts *= 2;
  return static_cast<int>(parts);
}

Chunking p2p_chunking(const Settings& settings, const Communicator& comm, Call call, int parts) {
  const int64_t bytes = bytes_per_peer(comm, call);
  const int64_t part = ceil_div(bytes, parts);
  int64_t chunk = p2p_step(settings, comm);
  if (comm.nodes() > 1 && part < kSteps * chunk) chunk /= part < chunk ? 4 : 2;
  const int64_t slices = std::max<int64_t>(1, ceil_div(part, chunk));
  return {1, slices, Bytes(ceil_div(bytes, slices))};
}

// The largest chunk, for a channel that has `share` bytes to move: halved until a pipeline gets enough of them.
int64_t largest_chunk(const Settings& settings, const Communicator& comm, Call call, Method method, int64_t share) {
  int64_t chunk = step_payload(settings, method.protocol);
  const auto halve_until = [&](double chunks, int64_t floor) {
    while (static_cast<double>(share) < chunks * static_cast<double>(chunk) && chunk > floor) chunk /= 2;
  };
  const double per_node = 1.0 * comm.ranks() / comm.nodes();
  const double depth = per_node - 1 + levels_of(comm);
  switch (method.algorithm) {
    case Algorithm::kRing: return has_double_slices(call.op, method) ? 4 * chunk : chunk;
    case Algorithm::kTree:
      if (method.protocol == Protocol::kLl128) {
        const double steps = 1 + levels_of(comm) + 0.1 * per_node;
        halve_until(64 * steps / per_node, 128 * kKib);
        halve_until(16 * steps / per_node, 32 * kKib);
      } else if (method.protocol == Protocol::kSimple && !settings.since(20)) {
        halve_until(8 * depth, 128 * kKib);
        halve_until(4 * depth, 64 * kKib);
        halve_until(depth, 32 * kKib);
      }
      return chunk;
    case Algorithm::kPat:
      halve_until(call.op == Op::kAllGather ? 32.0 / comm.ranks() : 16.0 / comm.ranks(), 64 * kKib);
      return chunk;
    case Algorithm::kNvls:
      chunk = std::min(chunk, 128 * kKib);
      halve_until(64, 64 * kKib);
      halve_until(8, 32 * kKib);
      halve_until(2, 16 * kKib);
      return chunk;
    case Algorithm::kNvlsTree:
      chunk = std::min(chunk, comm.nodes() >= 4 ? 64 * kKib : 128 * kKib);
      halve_until(4, 64 * kKib);
      halve_until(1, 32 * kKib);
      return chunk;
    default: break;
  }
  if (is_chain_to_switch(method.algorithm)) chunk = std::min(chunk, 256 * kKib);
  halve_until(64, 128 * kKib);
  halve_until(8, 32 * kKib);
  return chunk;
}

// A block's threads, times the bytes that each should have.
int64_t least_bytes_of_channel(const Communicator& comm, Method method) {
  const bool is_ring = method.algorithm == Algorithm::kRing;
  if (method.protocol == Protocol::kLl) return int64_t{512} * 8 * (is_ring ? comm.ranks() : 1);
  if (method.protocol == Protocol::kLl128) return int64_t{640} * 8;
  const bool is_slow_ring = is_ring && comm.speed * comm.graph_channels <= 12;
  return int64_t{is_slow_ring ? 256 : 512} * 64;
}

// Into how many chunks a round cuts a channel's share.
int chunks_per_round(const Communicator& comm, Op op, Algorithm algorithm) {
  if (algorithm == Algorithm::kRing) return op == Op::kBroadcast || op == Op::kReduce ? 1 : comm.ranks();
  if (algorithm == Algorithm::kPat) return comm.ranks();
  return algorithm == Algorithm::kTree || is_chain_to_switch(algorithm) ? 1 : comm.heads;
}

}  // namespace

int p2p_channels(const Settings& settings, const Communicator& comm) {
  const int64_t most = settings.integer("NCCL_MAX_P2P_NCHANNELS", 64, 1, 64);
  return power_of_two_above(
      std::max(std::min<int64_t>(comm.channels, most), settings.integer("NCCL_MIN_P2P_NCHANNELS", 1, 1, 64)));
}

int window_for(Op op, Method method) { return has_double_slices(op, method) ? kSteps / 2 : kSteps; }

int channels_for(const Settings& settings, const Communicator& comm, Call call, Method method) {
  if (method.algorithm == Algorithm::kP2p) return p2p_parts(settings, comm, call);
  const bool is_nvls = method.algorithm == Algorithm::kNvls || method.algorithm == Algorithm::kNvlsTree;
  const int64_t channels =
      is_nvls ? comm.nvls_channels
              : std::clamp<int64_t>(call.size.count() / least_bytes_of_channel(comm, method), 1, comm.channels);
  if (!settings.since(22) && !is_nvls) return static_cast<int>(channels);
  // The work is then dealt in whole cells of traffic, which can leave the last channels none.
  const int64_t cell = settings.since(30) ? 32 * kKib : 16 * kKib;
  const int64_t traffic =
      call.size.count() * (call.op == Op::kAllReduce ? 2 : 1) * (method.protocol == Protocol::kLl ? 4 : 1);
  const int64_t cells_each = ceil_div(std::max(cell, traffic / channels), cell);
  return static_cast<int>(std::clamp<int64_t>(ceil_div(ceil_div(traffic, cell), cells_each), 1, channels));
}

Chunking chunking_for(const Settings& settings, const Communicator& comm, Call call, Choice choice) {
  const Method method = choice.method;
  if (method.algorithm == Algorithm::kP2p) return p2p_chunking(settings, comm, call, choice.channels);
  const int64_t share =
      ceil_div(call.size.count(), int64_t{choice.channels} * chunks_per_round(comm, call.op, method.algorithm));
  const int64_t rounds = std::max<int64_t>(1, ceil_div(share, largest_chunk(settings, comm, call, method, share)));
  const int64_t chunk = ceil_div(share, rounds);
  // NCCL leaves the second slice of a small chunk empty, but still sends it.
  const int64_t slices = has_double_slices(call.op, method) ? 2 : 1;
  Chunking chunking{rounds, slices, Bytes(ceil_div(chunk, slices))};
  if (method.algorithm == Algorithm::kRing && call.op != Op::kBroadcast && call.op != Op::kReduce) {
    const double hops = (call.op == Op::kAllReduce ? 2.0 : 1.0) * (comm.ranks() - 1);
    chunking.block_work = (hops + 1) / (hops + 1 / static_cast<double>(rounds));
  }
  return chunking;
}

}  // namespace gradwire::nccl
