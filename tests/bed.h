#pragma once

#include <nlohmann/json.hpp>
#include <numeric>

#include "io/catalog.h"
#include "io/cluster_reader.h"
#include "models/network.h"
#include "tests/support.h"

namespace gradwire::test {

// A cluster with NCCL on it, for tests below the level of a scenario.
struct Bed {
  explicit Bed(std::string_view text, const std::vector<std::string>& changes = {}, NetworkOptions options = {})
      : cluster(cluster_spec_of(scenario(text, changes))), network(cluster, constants, std::move(options)) {}

  Group everyone() {
    std::vector<GpuId> gpus(cluster.gpu_count());
    std::iota(gpus.begin(), gpus.end(), 0);
    return network.group(gpus);
  }

  Constants constants = default_constants();
  Cluster cluster;
  Network network;
};

}  // namespace gradwire::test
