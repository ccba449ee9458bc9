#pragma once

#include <functional>
#include <string>
#include <vector>

#include "models/constants.h"
#include "topologies/cluster.h"

namespace gradwire {

class Network;
struct JobResult;

// Extras that make a result large or slow to get, and so are left out unless asked for.
struct Outputs {
  bool timeline = false;     // "timeline": a trace that Perfetto opens.
  bool links = false;        // "links": bytes and utilisation of each link that carried anything.
  bool explanation = false;  // What each other algorithm and protocol would have taken.
  bool network_cost = true;  // A training step's second run, on an infinitely fast network.
  // Cuts the timeline down to one rank of each pipeline stage.
  bool brief_timeline = false;
  // Is told how many packets the packet engine has played, and of how many.
  std::function<void(size_t, size_t)> progress;
};

// What a workload's section of the scenario is simulated on.
struct Context {
  const Cluster& cluster;
  const Constants& constants;
  Network& network;
  std::vector<int> nodes;  // Of the cluster, in the order in which ranks fill them.
  uint64_t seed = 0;
  Outputs outputs;
  std::vector<std::string>& warnings;
};

}  // namespace gradwire
