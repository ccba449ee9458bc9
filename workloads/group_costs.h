#pragma once

#include <map>
#include <vector>

#include "models/network.h"

namespace gradwire {

// What the calls of each of a job's groups cost. Most groups sit in the cluster just as an earlier one does, and take
// its costs with the links renumbered.
class GroupCosts {
 public:
  explicit GroupCosts(Network& network);

  std::vector<Cost> of(const std::vector<GpuId>& gpus, const std::vector<Call>& calls);

 private:
  struct Known {
    std::vector<Call> calls;
    std::vector<Cost> costs;
    std::vector<ResourceId> anchors;
    std::vector<std::vector<int>> anchor_of_use;  // By call.
  };

  // Fills `shape_` and `anchors_`. False if a fault or a random draw makes this group one of a kind.
  bool locate(const std::vector<GpuId>& gpus, const std::vector<Call>& calls);
  void add_anchor(ResourceId link);
  std::vector<Cost> work_out(const std::vector<GpuId>& gpus, const std::vector<Call>& calls);
  void remember(const std::vector<Call>& calls, const std::vector<Cost>& costs);
  std::vector<Cost> moved_here(const Known& known) const;

  Network& network_;
  const Cluster& cluster_;
  bool fabric_is_even_;
  std::vector<bool> is_faulty_;  // By node.
  // Of the group in hand: the first links of its nodes, leaves and pods, and all that tells it from another.
  std::vector<ResourceId> anchors_;
  std::vector<int> shape_;
  std::vector<int> anchor_numbers_;  // By link; -1 for the others.
  std::map<std::vector<int>, std::vector<Known>> known_;
};

}  // namespace gradwire
