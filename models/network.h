#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "models/bottleneck.h"
#include "models/engine/flow.h"
#include "models/nccl/layout.h"
#include "sim/warning.h"

namespace gradwire {

class PacketEngine;

enum class Engine { kFlow, kChunk, kPacket };

struct NetworkOptions {
  Engine engine = Engine::kFlow;
  Shortcuts shortcuts;
  nccl::Settings nccl;
  SocketSpec sockets;
  SwitchMlSpec switchml;
  uint64_t seed = 0;
  PacketEngine* packets = nullptr;  // Times what crosses the network. Without it, `packet` times as `flow` does.
};

// Where a collective puts its bytes.
struct Footprint {
  Uses uses;           // Of the cluster's links, for each byte on its busiest connection.
  double busiest = 0;  // That connection's bytes for each of Chunking::bytes().
  uint64_t signature = 0;
  double efficiency = 1;  // See Wiring.

  // Adds to each link's bytes.
  void count(double work, std::vector<double>& link_bytes) const {
    for (const Use& use : uses) link_bytes[use.resource] += use.coefficient * efficiency * work;
  }
};

// A collective that has its links to itself. Among others it is one activity: it waits `delay`, and then moves `work`
// over its footprint, no faster than would end it at `time`.
struct Cost {
  nccl::Choice choice;
  Duration time;
  Duration delay;
  double work = 0;
  std::shared_ptr<const Footprint> footprint;
  int blocks = 0;  // The SMs that it holds on each GPU.
  bool from_closed_form = false;
};

// A communicator, with what has been worked out about it.
class Group {
 public:
  const nccl::Communicator& communicator() const { return comm_; }

 private:
  friend class Network;

  nccl::Communicator comm_;
  std::map<std::pair<Op, nccl::Choice>, std::shared_ptr<const Footprint>> footprints_;
  // The last wiring built: a sweep or a step mostly asks for several sizes of one.
  std::pair<Op, nccl::Choice> wired_;
  std::optional<Wiring> wiring_;
};

struct Candidate {
  nccl::Method method;
  double tuner_estimate_us = 0;
};

// NCCL on a cluster: what it would choose for a call, and what that takes.
class Network {
 public:
  Network(const Cluster& cluster, const Constants& constants, NetworkOptions options);
  Network(const Network&) = delete;

  const Cluster& cluster() const { return cluster_; }
  const Constants& constants() const { return constants_; }
  const NetworkOptions& options() const { return options_; }
  const Transports& transports() const { return transports_; }
  // Everything worth saying about the calls so far.
  Warnings warnings() const;
  void warn(Warning warning) { warnings_.insert(std::move(warning)); }

  Group group(std::vector<GpuId> gpus);
  // What NCCL may use, its own choice first.
  std::vector<Candidate> candidates(const Group& group, Call call);
  nccl::Choice choose(const Group& group, Call call, std::optional<nccl::Method> forced = {});

  Cost cost(Group& group, Call call, std::optional<nccl::Method> forced = {});
  // The mean time of this many calls of a broadcast or a reduction, queued back to back. The start of its chain goes on
  // to the next call while the end finishes the last.
  Duration mean_of_queued(Group& group, Call call, const Cost& cost, int calls);
  Bottleneck bottleneck(Group& group, Call call, const Cost& cost);

  // For playing a call among others. The wiring is valid until the group's next call.
  const Wiring& wiring(Group& group, Op op, nccl::Choice choice);
  Chunking chunking(const Group& group, Call call, nccl::Choice choice) const;
  // From a kernel's launch to its first step.
  Duration start_up(const Group& group, Op op) const;

 private:
  struct Timing {
    Duration time;
    Duration latency;
    bool from_closed_form;
  };

  nccl::Hardware hardware() const {
    const bool may_fold = options_.shortcuts.fold && options_.engine == Engine::kFlow;
    return {cluster_, constants_, options_.nccl, transports_, options_.switchml, may_fold};
  }
  void warn_of_aggregation(const Group& group, Call call, nccl::Choice choice);
  bool is_too_wide_to_wire(const Group& group, Op op) const;
  Timing time_wired(Group& group, Op op, const Cost& cost, const Chunking& chunking);
  // Empty if the call is not for the packet engine.
  std::optional<Timing> time_in_packets(Group& group, Call call, nccl::Choice choice, int repeats);
  Timing time_from_loads(const Group& group, Cost& cost, const Chunking& chunking);
  // The fullest link's time, and that link.
  std::pair<Duration, ResourceId> link_bound(const Cost& cost) const;

  const Cluster& cluster_;
  const Constants& constants_;
  NetworkOptions options_;
  Transports transports_;
  nccl::Communicators communicators_;
  std::map<uint64_t, Wiring> folded_;
  std::map<std::tuple<uint64_t, int64_t, int64_t, Bytes>, Timing> timings_;
  std::set<Warning> warnings_;
};

}  // namespace gradwire
