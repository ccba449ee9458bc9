#include "models/network.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "models/aggregation/switch_memory.h"
#include "models/call_warnings.h"
#include "models/congestion/congestion.h"
#include "models/engine/chunk.h"
#include "models/engine/flow.h"
#include "models/engine/packet.h"
#include "models/find_bottleneck.h"
#include "models/nccl/chunking.h"
#include "models/nccl/plugins.h"
#include "sim/cancellation.h"
#include "sim/error.h"

namespace gradwire {
namespace {

std::unique_ptr<Engine> make_engine(const NetworkOptions& options) {
  if (options.packets != nullptr) return std::make_unique<PacketEngine>(*options.packets, options.shortcuts);
  if (options.engine == EngineKind::kChunk) return std::make_unique<ChunkEngine>();
  return std::make_unique<FlowEngine>(options.shortcuts, options.memo);
}

NetworkOptions settled(NetworkOptions options, const Cluster& cluster) {
  options.nccl = nccl::with_plugin_defaults(std::move(options.nccl), cluster);
  if (!options.shortcuts.memoise) options.memo = nullptr;
  return options;
}

// In a job, the proxy threads share their cores and the ports their fabric, so each crossing between nodes is late by
// some time at random. A ring's step waits for the latest of its N crossings, and the greatest of N exponential delays
// is on average 1 + 1/2 + ... + 1/N times one of them. Kernel TCP has a model of its own for that.
Duration ring_stalls(const nccl::Hardware& hardware, const nccl::Communicator& comm, Call call, nccl::Choice choice) {
  const bool goes_round = call.op == Op::kAllReduce || call.op == Op::kAllGather || call.op == Op::kReduceScatter;
  if (call.is_benchmark || !goes_round || choice.method.algorithm != nccl::Algorithm::kRing || comm.nodes() < 2 ||
      is_kernel_tcp(hardware.cluster.spec().transport)) {
    return {};
  }
  const double steps = (call.op == Op::kAllReduce ? 2.0 : 1.0) * (comm.ranks() - 1);
  const double latest = std::log(comm.nodes()) + std::numbers::egamma + 0.5 / comm.nodes();
  return hardware.constants.duration("nccl.ring.stall") * (steps * latest);
}

}  // namespace

Network::Network(const Cluster& cluster, const Constants& constants, NetworkOptions options)
    : options_(settled(std::move(options), cluster)),
      engine_(make_engine(options_)),
      transports_(cluster, constants, options_.nccl, options_.sockets, options_.seed),
      hardware_{cluster,      constants,         options_.nccl,
                transports_,  options_.switchml, engine_->traits().folds_channels,
                link_numbers_},
      communicators_(cluster, transports_, options_.nccl, options_.memo),
      congestion_(std::make_unique<Congestion>(hardware_, options_.packet, options_.sockets.loss)) {
  options_.shortcuts = engine_->traits().shortcuts;
  if (std::optional<Warning> warning = fit_pools_to_switches(options_.switchml, cluster)) warn(std::move(*warning));
}

Network::~Network() = default;

Warnings Network::warnings() const {
  Warnings warnings(warnings_.begin(), warnings_.end());
  std::ranges::move(transports_.warnings(), std::back_inserter(warnings));
  for (const std::string& name : options_.nccl.unread()) {
    warnings.push_back({Warning::Code::kNoEffect, fmt::format("{} has no effect on the model in this scenario", name)});
  }
  return warnings;
}

Group Network::group(std::vector<GpuId> gpus) {
  precondition(std::ranges::all_of(gpus, [&](GpuId gpu) { return gpu >= 0 && gpu < cluster().gpu_count(); }),
               "a group's GPUs are in the cluster");
  return Group(communicators_.make(std::move(gpus)));
}

std::vector<Candidate> Network::candidates(const Group& group, Call call) {
  nccl::Selection selection = nccl::select_methods(hardware_, group.communicator(), call);
  if (selection.ignores_algo_variable) {
    warn(
        {Warning::Code::kAdjusted,
         fmt::format(
             "NCCL_ALGO allows nothing that serves {} here, so it runs as Ring; NCCL 2.24 and later stop with an error",
             name_of(call.op))});
  }
  if (selection.candidates.size() > 1 && nccl::has_plugin_tuner(cluster(), options_.nccl, group.communicator())) {
    warn({Warning::Code::kApproximated,
          "on more than two nodes AWS's plugin chooses algorithms with a tuner of its own, which differs from NCCL's, "
          "used here, at about one size in six; NCCL_ALGO and NCCL_PROTO fix the choice"});
  }
  return std::move(selection.candidates);
}

nccl::Choice Network::choose(const Group& group, Call call, std::optional<nccl::Method> forced) {
  const nccl::Method method = forced ? *forced : candidates(group, call).front().method;
  return nccl::choice_for(hardware_, group.communicator(), call, method);
}

KernelPlan Network::plan(Group& group, Call call, nccl::Choice choice, int repeats) const {
  const nccl::Communicator& comm = group.communicator();
  precondition(comm.ranks() > 1, "a planned call has two ranks or more");
  precondition(choice.channels > 0 && repeats > 0, "a planned call has a channel, and runs at least once");
  Chunking chunking = nccl::chunking_for(options_.nccl, comm, call, choice);
  chunking.rounds *= repeats;
  const Duration start_up = nccl::start_up_time(hardware_, comm, call.op) + ring_stalls(hardware_, comm, call, choice);
  return {hardware_, group, call, choice, chunking, start_up, repeats};
}

// Packets are a check on the fluid model, so its bound must not correct them.
FullestLink Network::link_bound(const Cost& cost, const Timing& timing) const {
  return timing.from_packets ? FullestLink() : cost.link_loads->fullest(cluster(), cost.work);
}

void Network::add_congestion(const KernelPlan& plan, FullestLink fullest, Cost& cost) {
  Congestion::Toll toll = congestion_->toll(plan, *cost.link_loads, cost.time - plan.start_up, fullest);
  if (toll.on_links > Duration()) cost.crowding += toll.on_links / (cost.time - cost.delay);
  cost.time += toll.delay;
  cost.delay += toll.delay - toll.on_links;
  cost.congestion = toll.delay;
  cost.congestion_kind = toll.kind;
  for (Warning& warning : toll.warnings) warn(std::move(warning));
}

Cost Network::cost(Group& group, Call call, std::optional<nccl::Method> forced) {
  throw_if_cancelled();
  Cost cost{.choice = choose(group, call, forced)};
  if (group.communicator().ranks() < 2) {
    cost.link_loads = std::make_shared<const LinkLoads>();
    return cost;
  }
  const KernelPlan planned = plan(group, call, cost.choice);
  const Timing timing = engine_->time_alone(planned);
  cost.link_loads = timing.link_loads ? timing.link_loads : planned.link_loads();
  cost.work = cost.link_loads->busiest * planned.chunking.bytes();

  const FullestLink fullest = link_bound(cost, timing);
  const Duration moving = std::max(fullest.busy, timing.time - timing.latency);
  cost.time = planned.start_up + std::max(timing.time, fullest.busy);
  cost.delay = cost.time - moving;
  if (!timing.from_packets) add_congestion(planned, fullest, cost);
  cost.blocks = nccl::thread_blocks(hardware_, group.communicator(), call.op, cost.choice);
  cost.from_closed_form = timing.from_closed_form;
  cost.skipped_periods = timing.skipped_periods;

  for (Warning& warning : warnings_of_aggregation(planned)) warn(std::move(warning));
  if (std::optional<Warning> warning = warning_of_queues(planned, fullest)) warn(std::move(*warning));
  return cost;
}

Duration Network::mean_of_queued(Group& group, Call call, const Cost& cost, int calls) {
  precondition(call.op == Op::kBroadcast || call.op == Op::kReduce, "only calls along a chain overlap when queued");
  const KernelPlan queued = plan(group, call, cost.choice, calls);
  const Timing timing = engine_->time_alone(queued);
  return queued.start_up + cost.congestion + std::max(timing.time / calls, link_bound(cost, timing).busy);
}

Bottleneck Network::bottleneck(Group& group, Call call, const Cost& cost) {
  if (group.communicator().ranks() < 2) return {Bottleneck::Kind::kGpuMemory};
  return find_bottleneck(*engine_, plan(group, call, cost.choice), cost);
}

std::unique_ptr<GroupRunner> Network::runner(Simulation& simulation, const std::vector<GpuId>& gpus,
                                             std::span<const CallActivity> activities,
                                             std::span<const int> resource_of_link) {
  // Most engines need no plans, and so no communicator.
  std::optional<Group> members;
  const auto plan_of = [&](Call call) {
    if (!members) members = group(gpus);
    KernelPlan planned = plan(*members, call, choose(*members, call));
    // Slices know no more of queues than activities do.
    if (options_.engine == EngineKind::kChunk) planned.start_up += cost(*members, call).congestion;
    return planned;
  };
  return engine_->runner(simulation, {static_cast<int>(gpus.size()), activities, resource_of_link, plan_of});
}

}  // namespace gradwire
