#pragma once

#include "models/collective.h"
#include "models/nccl/choice.h"
#include "models/nccl/communicator.h"

namespace gradwire::nccl {

// NCCL's own guess at a call's time, by which it chooses. It is never used as a time.
class Tuner {
 public:
  using Caps = std::array<std::array<double, 3>, 4>;  // By generation and scale.

  Tuner(const Cluster& cluster, const Settings& settings, const Communicator& comm);

  double latency_us(Op op, Method method) const;
  double bandwidth_gbps(Op op, Method method) const;  // GB/s of the whole buffer.
  double estimate_us(Call call, Method method) const;

 private:
  double ring_latency_us(Op op, Protocol protocol, double inside, double across) const;
  double tree_bus_bandwidth(Protocol protocol) const;
  double nvls_bus_bandwidth(Op op, Algorithm algorithm) const;
  double bus_bandwidth(Op op, Method method) const;
  double cap(const Caps& caps) const;
  double ll_cap() const;
  double correction(Bytes size, Method method) const;

  const Settings& settings_;
  const Communicator& comm_;
  bool is_amd_;
  bool has_balanced_tree_;
  double nic_latency_us_;
  double head_nic_speed_;  // GB/s.
  size_t generation_;      // Volta, Ampere, Hopper or Blackwell.
  size_t scale_;           // One node, two, or more.
  double per_node_;
  double levels_;
};

// Whether a second GPU beside the NIC takes one of a node's two children in the tree.
bool has_balanced_tree(const Communicator& comm);

}  // namespace gradwire::nccl
