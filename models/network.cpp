#include "models/network.h"

#include <fmt/core.h>

#include <algorithm>

#include "models/engine/closed_form.h"
#include "models/engine/folding.h"
#include "models/engine/packet.h"
#include "models/engine/player.h"
#include "models/nccl/chunking.h"
#include "models/nccl/eligibility.h"
#include "models/nccl/p2p.h"
#include "models/nccl/reduction_tree.h"
#include "models/nccl/tuner.h"
#include "sim/cancellation.h"
#include "sim/error.h"

namespace gradwire {
namespace {

constexpr int kWidestWiredAllToAll = 128;
constexpr int kWidestPlayedAllToAll = 2048;
constexpr int kWidestAllToAllInPackets = 512;
// Some tens of minutes.
constexpr double kMostPlayedSlices = 4e9;

bool is_p2p(Op op) { return op == Op::kAllToAll || op == Op::kSendRecv || op == Op::kSend; }

Footprint footprint_of(const Wiring& wiring) {
  Footprint footprint{.signature = wiring.signature(), .efficiency = wiring.efficiency};
  for (const Wiring::Connection& connection : wiring.connections) {
    footprint.busiest = std::max(footprint.busiest, connection.chunks * connection.scale);
  }
  const std::vector<double> loads = wiring.loads();
  footprint.uses.reserve(loads.size());
  for (size_t link = 0; link < loads.size(); ++link)
    footprint.uses.push_back({wiring.links[link], loads[link] / footprint.busiest});
  return footprint;
}

// A faster PCIe link would gain little if its port is nearly as full, so that is named too.
std::optional<ResourceId> port_close_behind(const Cluster& cluster, const Footprint& footprint, ResourceId fullest) {
  if (cluster.kind(fullest) != LinkKind::kPcie) return {};
  const auto load = [&](const Use& use) { return use.coefficient / cluster.capacity(use.resource).count(); };
  const double most = load(*std::ranges::find(footprint.uses, fullest, &Use::resource));
  const auto port = std::ranges::find_if(footprint.uses, [&](const Use& use) {
    return cluster.kind(use.resource) == LinkKind::kNic && load(use) > 0.95 * most;
  });
  return port == footprint.uses.end() ? std::nullopt : std::optional(port->resource);
}

}  // namespace

Network::Network(const Cluster& cluster, const Constants& constants, NetworkOptions options)
    : cluster_(cluster),
      constants_(constants),
      options_(std::move(options)),
      transports_(cluster, constants, options_.nccl, options_.sockets, options_.seed),
      communicators_(cluster, transports_, options_.nccl) {
  if (options_.engine == Engine::kChunk) options_.shortcuts = {false, false, false, false};
}

Warnings Network::warnings() const {
  Warnings warnings(warnings_.begin(), warnings_.end());
  std::ranges::move(transports_.warnings(), std::back_inserter(warnings));
  for (const std::string& name : options_.nccl.unread()) {
    warnings.push_back({Warning::Code::kNoEffect, fmt::format("{} has no effect on the model in this scenario", name)});
  }
  return warnings;
}

Group Network::group(std::vector<GpuId> gpus) {
  Group group;
  group.comm_ = communicators_.make(std::move(gpus));
  return group;
}

std::vector<Candidate> Network::candidates(const Group& group, Call call) {
  const nccl::Communicator& comm = group.comm_;
  if (comm.ranks() < 2) return {{}};
  if (is_p2p(call.op)) {
    // LL needs buffers that network connections do not have.
    const Bytes each = call.op == Op::kAllToAll ? call.size / comm.ranks() : call.size;
    const bool is_small =
        comm.nodes() == 1 && each.count() <= options_.nccl.integer("NCCL_P2P_LL_THRESHOLD", 16384, 0, 1 << 30);
    return {{{nccl::Algorithm::kP2p, is_small ? nccl::Protocol::kLl : nccl::Protocol::kSimple}}};
  }
  const nccl::Eligible eligible = nccl::eligible_methods(cluster_, options_.nccl, comm, call.op);
  if (eligible.ignores_algo_variable) {
    warn(
        {Warning::Code::kAdjusted,
         fmt::format(
             "NCCL_ALGO allows nothing that serves {} here, so it runs as Ring; NCCL 2.24 and later stop with an error",
             name_of(call.op))});
  }
  if (eligible.methods.front().algorithm == nccl::Algorithm::kSwitchMl) return {{eligible.methods.front()}};
  const nccl::Tuner tuner(cluster_, options_.nccl, comm);
  std::vector<Candidate> candidates;
  candidates.reserve(eligible.methods.size());
  for (const nccl::Method method : eligible.methods) candidates.push_back({method, tuner.estimate_us(call, method)});
  std::ranges::stable_sort(candidates, {}, &Candidate::tuner_estimate_us);
  return candidates;
}

nccl::Choice Network::choose(const Group& group, Call call, std::optional<nccl::Method> forced) {
  const nccl::Method method = forced ? *forced : candidates(group, call).front().method;
  return {
      method, group.comm_.ranks() < 2 ? 0 : nccl::channels_for(options_.nccl, group.comm_, call, method),
      method.algorithm == nccl::Algorithm::kSwitchMl ? std::max(1, SwitchMlSpec::kElementBytes / call.value_bytes) : 1};
}

void Network::warn_of_aggregation(const Group& group, Call call, nccl::Choice choice) {
  const ClusterSpec& spec = cluster_.spec();
  if (spec.aggregation == Aggregation::kNone || group.comm_.nodes() < 2 || call.op == Op::kSend) return;
  const bool is_sharp = spec.aggregation == Aggregation::kSharp;
  if (is_sharp && spec.transport != Transport::kInfiniband) {
    warn({Warning::Code::kUnvalidated,
          fmt::format("SHARP exists only on InfiniBand; on {} this is a switch that nobody sells",
                      name_of(spec.transport))});
  }
  if (call.op != Op::kAllReduce) {
    warn({Warning::Code::kAdjusted,
          fmt::format("{} all_reduce only: {} falls back to {}", is_sharp ? "SHARP is modelled for" : "SwitchML serves",
                      name_of(call.op), name_of(spec.transport))});
  } else if (choice.method.algorithm == nccl::Algorithm::kSwitchMl) {
    for (Warning& warning : nccl::switchml_of(hardware(), group.comm_).warnings()) warn(std::move(warning));
    if (choice.widening > 1) {
      warn({Warning::Code::kFinding,
            fmt::format("SwitchML sends each {}-bit value as a 32-bit integer, which is {} times the bytes",
                        8 * call.value_bytes, choice.widening)});
    }
  } else if (!is_sharp) {
    warn({Warning::Code::kNoEffect,
          "NCCL_ALGO, NCCL_PROTO or NCCL_COLLNET_ENABLE rules out CollNet, so SwitchML is not used"});
  }
}

const Wiring& Network::wiring(Group& group, Op op, nccl::Choice choice) {
  if (op == Op::kAllToAll && group.comm_.ranks() > kWidestPlayedAllToAll) {
    throw InputError(
        "engine",
        fmt::format("an all-to-all of {} ranks is beyond the limit of {} for playing every pair; use \"flow\" "
                    "with its shortcuts",
                    group.comm_.ranks(), kWidestPlayedAllToAll));
  }
  if (!group.wiring_ || group.wired_ != std::pair(op, choice)) {
    group.wiring_ = nccl::wiring_of(hardware(), group.comm_, op, choice);
    group.wired_ = {op, choice};
  }
  return *group.wiring_;
}

Chunking Network::chunking(const Group& group, Call call, nccl::Choice choice) const {
  return nccl::chunking_for(options_.nccl, group.comm_, call, choice);
}

Duration Network::start_up(const Group& group, Op op) const {
  const nccl::Communicator& comm = group.comm_;
  const Duration kernel = constants_.duration("nccl." + cluster_.gpu(comm.gpus.front()).architecture + ".start_up");
  if (op != Op::kAllToAll || comm.nodes() == 1) return kernel;
  return kernel + constants_.duration("nccl.p2p.peer_set_up") * (comm.ranks() - comm.most_members);
}

bool Network::is_too_wide_to_wire(const Group& group, Op op) const {
  return op == Op::kAllToAll && options_.shortcuts.closed_form && options_.packets == nullptr &&
         group.comm_.ranks() > kWidestWiredAllToAll;
}

Network::Timing Network::time_wired(Group& group, Op op, const Cost& cost, const Chunking& chunking) {
  const Shortcuts& shortcuts = options_.shortcuts;
  const uint64_t signature = cost.footprint->signature;
  const std::tuple key(signature, chunking.rounds, chunking.slices, chunking.slice);
  if (const auto known = timings_.find(key); shortcuts.memoise && known != timings_.end()) return known->second;

  if (shortcuts.fold && (!shortcuts.memoise || !folded_.contains(signature)))
    folded_[signature] = folded(wiring(group, op, cost.choice));
  const Wiring& played = shortcuts.fold ? folded_[signature] : wiring(group, op, cost.choice);
  if (!shortcuts.skip_periods && !shortcuts.closed_form && slices_in(played, chunking) > kMostPlayedSlices) {
    throw InputError(
        "engine", fmt::format("playing all {:.2g} slices of this {} would take hours; use \"flow\" with its shortcuts, "
                              "or a smaller size",
                              slices_in(played, chunking), name_of(op)));
  }
  const ClosedForm formula = closed_form(played, chunking);
  const std::optional<Duration> rehearsed = rehearse(played, chunking, shortcuts);
  return timings_[key] = {rehearsed.value_or(formula.time), formula.latency, !rehearsed};
}

std::optional<Network::Timing> Network::time_in_packets(Group& group, Call call, nccl::Choice choice, int repeats) {
  if (options_.packets == nullptr || group.comm_.nodes() == 1) return std::nullopt;
  if (call.op == Op::kAllToAll && group.comm_.ranks() > kWidestAllToAllInPackets) {
    throw InputError(
        "engine", fmt::format("an all-to-all of {} ranks is beyond the limit of {} for \"packet\", which would need "
                              "gigabytes for its connections and hours for their packets; use fewer ranks, or \"flow\"",
                              group.comm_.ranks(), kWidestAllToAllInPackets));
  }
  const Wiring& played = wiring(group, call.op, choice);
  Chunking chunks = chunking(group, call, choice);
  chunks.rounds *= repeats;
  const ClosedForm formula = closed_form(played, chunks);
  const Duration time = options_.packets->time(hardware(), played, chunks, {call, group.comm_.ranks(), choice, repeats})
                            .value_or(formula.time);
  return Timing{time, std::min(formula.latency, time), false};
}

Network::Timing Network::time_from_loads(const Group& group, Cost& cost, const Chunking& chunking) {
  nccl::AllToAllLoads all = nccl::all_to_all_loads(hardware(), group.comm_, cost.choice);
  cost.footprint = std::make_shared<const Footprint>(Footprint{std::move(all.loads), 1, 0, all.efficiency});
  cost.work = chunking.bytes();
  const Duration slice_time = all.per_slice + chunking.slice / all.pair_rate;
  const Duration blocks_bound = slice_time * (static_cast<double>(chunking.slices) * std::ceil(all.turns));
  // The first slice must be written before a link has work, and the last read after.
  return {std::max(link_bound(cost).first + slice_time, blocks_bound) + all.latency + slice_time, all.latency, true};
}

std::pair<Duration, ResourceId> Network::link_bound(const Cost& cost) const {
  std::pair<double, ResourceId> fullest;
  for (const Use& use : cost.footprint->uses) {
    const double per_byte = use.coefficient / cluster_.capacity(use.resource).count();
    if (per_byte > fullest.first * (1 + 1e-9)) fullest = {per_byte, use.resource};
  }
  return {seconds(fullest.first * cost.work), fullest.second};
}

Cost Network::cost(Group& group, Call call, std::optional<nccl::Method> forced) {
  throw_if_cancelled();
  Cost cost{.choice = choose(group, call, forced)};
  if (group.comm_.ranks() < 2) {
    cost.footprint = std::make_shared<const Footprint>();
    return cost;
  }
  const Chunking chunks = chunking(group, call, cost.choice);
  Timing timing{};
  const std::optional<Timing> in_packets = time_in_packets(group, call, cost.choice, 1);
  if (is_too_wide_to_wire(group, call.op)) {
    timing = time_from_loads(group, cost, chunks);
  } else {
    std::shared_ptr<const Footprint>& footprint = group.footprints_[{call.op, cost.choice}];
    if (!footprint) footprint = std::make_shared<const Footprint>(footprint_of(wiring(group, call.op, cost.choice)));
    cost.footprint = footprint;
    cost.work = footprint->busiest * chunks.bytes();
    timing = in_packets ? *in_packets : time_wired(group, call.op, cost, chunks);
  }
  warn_of_aggregation(group, call, cost.choice);
  // Packets are a check on the fluid model, so its bound must not correct them.
  const auto [fullest, link] = in_packets ? std::pair<Duration, ResourceId>() : link_bound(cost);
  if (auto warning =
          warning_of_queues(cluster_, call.op, cost.choice.method.algorithm, group.comm_.nodes(), link, fullest))
    warn(std::move(*warning));
  const Duration moving = std::max(fullest, timing.time - timing.latency);
  cost.time = start_up(group, call.op) + std::max(timing.time, fullest);
  if (cost.choice.method.algorithm == nccl::Algorithm::kSwitchMl && options_.switchml.loss > 0) {
    const double each = call.size.real() * cost.choice.widening / std::min(cost.choice.channels, group.comm_.heads);
    cost.time += nccl::switchml_of(hardware(), group.comm_).loss_tail(each);
  }
  cost.delay = cost.time - moving;
  cost.from_closed_form = timing.from_closed_form;
  const int lanes = call.op == Op::kAllToAll ? group.comm_.ranks() : 1;
  cost.blocks = is_p2p(call.op) ? std::min(lanes * cost.choice.channels, nccl::p2p_channels(options_.nccl, group.comm_))
                                : cost.choice.channels;
  return cost;
}

Duration Network::mean_of_queued(Group& group, Call call, const Cost& cost, int calls) {
  if (const std::optional<Timing> timing = time_in_packets(group, call, cost.choice, calls))
    return start_up(group, call.op) + timing->time / calls;
  Chunking chunks = chunking(group, call, cost.choice);
  chunks.rounds *= calls;
  return start_up(group, call.op) +
         std::max(time_wired(group, call.op, cost, chunks).time / calls, link_bound(cost).first);
}

Bottleneck Network::bottleneck(Group& group, Call call, const Cost& cost) {
  using enum Bottleneck::Kind;
  if (group.comm_.ranks() < 2) return {kGpuMemory};
  if (cost.delay >= cost.time / 2) return {kLatency};
  const auto [fullest, link] = link_bound(cost);
  if (is_too_wide_to_wire(group, call.op))
    return fullest > cost.time / 2 ? Bottleneck{kLink, link} : Bottleneck{kThreadBlocks};
  const auto small = folded_.find(cost.footprint->signature);
  const ClosedForm formula = closed_form(small != folded_.end() ? small->second : wiring(group, call.op, cost.choice),
                                         chunking(group, call, cost.choice));
  const Duration longest = std::max({fullest, formula.blocks_bound, formula.connection_bound, formula.window_bound});
  if (options_.packets != nullptr && start_up(group, call.op) + formula.time < cost.time * 0.9) {
    const std::optional<Bottleneck::Kind> hindrance =
        options_.packets->hindrance(wiring(group, call.op, cost.choice), chunking(group, call, cost.choice));
    if (hindrance) return {*hindrance};
  }
  // A pipeline that spends most of its time filling is held back by its hops, however fast each is.
  if (longest < cost.time * 0.4) return {kLatency};
  if (fullest >= longest * 0.9) return {kLink, link, port_close_behind(cluster_, *cost.footprint, link)};
  if (formula.window_bound == longest) return {kWindow};
  if (formula.blocks_bound == longest) return {kThreadBlocks};
  if (cost.choice.method.algorithm == nccl::Algorithm::kSwitchMl)
    return {nccl::switchml_of(hardware(), group.comm_).limit()};
  const bool is_tcp = group.comm_.nodes() > 1 && is_kernel_tcp(cluster_.spec().transport);
  return {is_tcp ? kTcpFlows : kConnectionRate};
}

}  // namespace gradwire
