#include "sim/redundant_resources.h"

#include <algorithm>

namespace gradwire {
namespace {

// A resource is compared with the others of its narrowest activity, unless that has more than these.
constexpr size_t kMostCompared = 32;

struct Share {
  size_t activity;
  double of_capacity;  // At a rate of one.
};
using Shares = std::vector<Share>;  // Of one resource, in the order of the activities.

bool is_never_overfull(const Shares& shares, std::span<const PossibleActivity> activities) {
  double load = 0;
  for (auto share = shares.begin(); share != shares.end();) {
    double most = 0;
    for (const int owner = activities[share->activity].owner;
         share != shares.end() && activities[share->activity].owner == owner; ++share) {
      most = std::max(most, share->of_capacity * activities[share->activity].cap);
    }
    load += most;
  }
  return is_slack(load, 1);
}

bool is_never_fuller(const Shares& one, const Shares& other) {
  return std::ranges::all_of(one, [&](const Share& share) {
    const auto rival = std::ranges::lower_bound(other, share.activity, {}, &Share::activity);
    return rival != other.end() && rival->activity == share.activity && rival->of_capacity >= share.of_capacity;
  });
}

}  // namespace

void drop_redundant_resources(std::span<const PossibleActivity> activities, std::span<const double> capacities) {
  std::vector<Shares> shares(capacities.size());
  for (size_t activity = 0; activity < activities.size(); ++activity) {
    for (const Use& use : *activities[activity].uses)
      shares[use.resource].push_back({activity, use.coefficient / capacities[use.resource]});
  }
  // One that is dropped loses its shares, so that of two equals one stays.
  for (ResourceId resource = 0; resource < shares.size(); ++resource) {
    Shares& own = shares[resource];
    if (is_never_overfull(own, activities)) {
      own.clear();
      continue;
    }
    const auto width = [&](const Share& share) { return activities[share.activity].uses->size(); };
    const Uses& rivals = *activities[std::ranges::min(own, {}, width).activity].uses;
    const auto dominates = [&](const Use& rival) {
      return rival.resource != resource && is_never_fuller(own, shares[rival.resource]);
    };
    if (rivals.size() <= kMostCompared && std::ranges::any_of(rivals, dominates)) own.clear();
  }
  for (const PossibleActivity& activity : activities)
    std::erase_if(*activity.uses, [&](const Use& use) { return shares[use.resource].empty(); });
}

}  // namespace gradwire
