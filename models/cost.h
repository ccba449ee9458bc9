#pragma once

#include <memory>
#include <vector>

#include "models/bottleneck.h"
#include "models/nccl/choice.h"
#include "sim/resource.h"
#include "sim/units.h"

namespace gradwire {

class Cluster;

struct FullestLink {
  ResourceId link = 0;
  Duration busy;  // No call can take less.
};

// Where a collective puts its bytes.
struct LinkLoads {
  Uses uses;           // Of the cluster's links, for each byte on its busiest connection.
  double busiest = 0;  // That connection's bytes for each of Chunking::bytes().
  uint64_t signature = 0;
  double efficiency = 1;  // See Wiring.

  // Adds to each link's bytes.
  void count(double work, std::vector<double>& link_bytes) const;
  FullestLink fullest(const Cluster& cluster, double work) const;
};

// A collective that has its links to itself. Among others it is one activity: it waits `delay`, and then moves `work`
// over its links, no faster than would end it at `time`.
struct Cost {
  nccl::Choice choice;
  Duration time;
  Duration delay;
  double work = 0;  // Bytes on its busiest connection.
  std::shared_ptr<const LinkLoads> link_loads;
  int blocks = 0;  // The SMs that it holds on each GPU.
  // What queues and lost packets add to `time`, and the main reason. Waiting for timeouts is part of `delay`. DCQCN and
  // go-back-N instead keep others off a full link, as if the work were `crowding` times as much.
  Duration congestion;
  Bottleneck::Kind congestion_kind = Bottleneck::Kind::kLossRecovery;
  double crowding = 1;
  bool from_closed_form = false;
  bool skipped_periods = false;
};

}  // namespace gradwire
