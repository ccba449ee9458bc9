#pragma once

#include "models/nccl/communicator.h"

// What the network plugins of AWS (aws-ofi-nccl) and Google (TCPX) change in NCCL.
namespace gradwire::nccl {

// The user's variables, and those that the plugin or its provider's launch profile sets.
Settings with_plugin_defaults(Settings settings, const Cluster& cluster);

// The latency that the plugin declares to the tuner. Other NICs declare none.
double declared_latency_us(const Cluster& cluster, GpuId gpu);

// As how many devices the plugin shows one NIC, each of which gets channels of its own.
int devices_per_nic(const Cluster& cluster, GpuId gpu);

// Whether the plugin would put a tuner of its own in the place of NCCL's.
bool has_plugin_tuner(const Cluster& cluster, const Settings& settings, const Communicator& comm);

}  // namespace gradwire::nccl
