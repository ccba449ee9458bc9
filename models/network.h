#pragma once

#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "models/engine/engine.h"
#include "models/engine/packet_options.h"
#include "models/nccl/selection.h"
#include "sim/warning.h"

namespace gradwire {

class Congestion;
class Memo;
class PacketRunner;

enum class EngineKind { kFlow, kChunk, kPacket };

struct NetworkOptions {
  EngineKind engine = EngineKind::kFlow;
  Shortcuts shortcuts;
  nccl::Settings nccl;
  SocketSpec sockets;
  SwitchMlSpec switchml;
  PacketOptions packet;
  uint64_t seed = 0;
  PacketRunner* packets = nullptr;  // Times what crosses the network. Without it, `packet` times as `flow` does.
  Memo* memo = nullptr;             // Shared with the other simulations of a study.
};

using nccl::Candidate;

// NCCL on a cluster: what it would choose for a call, and what that takes on the chosen engine.
class Network {
 public:
  Network(const Cluster& cluster, const Constants& constants, NetworkOptions options);
  Network(const Network&) = delete;
  ~Network();

  const Cluster& cluster() const { return hardware_.cluster; }
  const Constants& constants() const { return hardware_.constants; }
  const NetworkOptions& options() const { return options_; }
  const Transports& transports() const { return transports_; }
  EngineTraits engine_traits() const { return engine_->traits(); }
  // Everything worth saying about the calls so far.
  Warnings warnings() const;
  void warn(Warning warning) { warnings_.insert(std::move(warning)); }

  Group group(std::vector<GpuId> gpus);
  // What NCCL may use, its own choice first.
  std::vector<Candidate> candidates(const Group& group, Call call);
  nccl::Choice choose(const Group& group, Call call, std::optional<nccl::Method> forced = {});
  // The group must have two ranks or more, and outlive the plan.
  KernelPlan plan(Group& group, Call call, nccl::Choice choice, int repeats = 1) const;

  Cost cost(Group& group, Call call, std::optional<nccl::Method> forced = {});
  // The mean time of this many calls of a broadcast or a reduction, queued back to back. The start of its chain goes on
  // to the next call while the end finishes the last.
  Duration mean_of_queued(Group& group, Call call, const Cost& cost, int calls);
  Bottleneck bottleneck(Group& group, Call call, const Cost& cost);

  // For running the calls of these GPUs among others; see GroupCalls.
  std::unique_ptr<GroupRunner> runner(Simulation& simulation, const std::vector<GpuId>& gpus,
                                      std::span<const CallActivity> activities, std::span<const int> resource_of_link);

 private:
  void add_congestion(const KernelPlan& plan, FullestLink fullest, Cost& cost);
  FullestLink link_bound(const Cost& cost, const Timing& timing) const;

  NetworkOptions options_;
  std::unique_ptr<Engine> engine_;
  Transports transports_;
  std::vector<ResourceId> link_numbers_;
  nccl::Hardware hardware_;
  nccl::Communicators communicators_;
  std::unique_ptr<Congestion> congestion_;
  std::set<Warning> warnings_;
};

}  // namespace gradwire
