#include "sim/fair_share.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "sim/error.h"
#include "sim/traffic_classes.h"

namespace gradwire {
namespace {

// Rates that differ by less than this factor differ only in their rounding.
constexpr double kRounding = 1 + 1e-12;

}  // namespace

ResourceId FairShare::add_resource(double capacity) {
  resources_.push_back({.capacity = capacity});
  solo_loads_.push_back(0);
  may_be_bottleneck_.push_back(0);
  return resources_.size() - 1;
}

void FairShare::set_class_weights(std::vector<double> weights) {
  class_weights_ = std::move(weights);
  // A class's share has nothing to do with an equal one.
  keeps_settled_rates_ &= class_weights_.empty();
}

void FairShare::mark_stale(ActivityId id) {
  if (!std::exchange(activities_[id].is_stale, true)) stale_activities_.push_back(id);
}

void FairShare::set_capacity(ResourceId id, double capacity) {
  resources_[id].capacity = capacity;
  for (const Member& member : resources_[id].members) {
    Activity& activity = activities_[member.activity];
    activity.solo_rate = 0;
    if (is_running_[member.activity] == 0) continue;
    stop(member.activity);
    start(member.activity, activity.demand.cap);
  }
}

void FairShare::work_out_solo_loads(Activity& activity) {
  double solo = activity.demand.cap;
  for (const Use& use : activity.demand.uses)
    solo = std::min(solo, resources_[use.resource].capacity / use.coefficient);
  activity.solo_rate = solo;
  activity.solo_loads.clear();
  activity.solo_loads.reserve(activity.demand.uses.size());
  for (const Use& use : activity.demand.uses) {
    // A resource that is just full is not contended, however the division rounds. One with no capacity gives NaN.
    constexpr double kAlmostOne = 1 - 1e-9;
    const double load = kFullLoad * use.coefficient * solo / resources_[use.resource].capacity;
    activity.solo_loads.push_back({use.resource, load > 0 ? static_cast<uint32_t>(load + kAlmostOne) : 0});
  }
}

ActivityId FairShare::add(const Demand& demand) {
  if (free_ids_.empty()) {
    free_ids_.push_back(activities_.size());
    activities_.emplace_back();
    is_running_.push_back(0);
  }
  const ActivityId id = free_ids_.back();
  free_ids_.pop_back();
  activities_[id].demand = demand;
  activities_[id].solo_rate = 0;
  for (const Use& use : demand.uses) {
    std::vector<Member>& members = resources_[use.resource].members;
    members.push_back({id, use.coefficient});
    precondition(members.size() <= UINT32_MAX / kFullLoad, "a resource has at most four million activities");
  }
  return id;
}

void FairShare::remove(ActivityId id) {
  for (const Use& use : activities_[id].demand.uses) {
    std::vector<Member>& members = resources_[use.resource].members;
    *std::ranges::find(members, id, &Member::activity) = members.back();
    members.pop_back();
  }
  free_ids_.push_back(id);
}

void FairShare::start(ActivityId id, double cap) {
  Activity& activity = activities_[id];
  if (std::exchange(activity.demand.cap, cap) != cap || activity.solo_rate == 0) work_out_solo_loads(activity);
  for (const auto [resource, load] : activity.solo_loads) {
    solo_loads_[resource] += load;
    if (is_contended(resource)) __builtin_prefetch(&resources_[resource]);
  }
  activity.rate = 0;
  activity.bottleneck = kOwnCap;
  is_running_[id] = 1;
  mark_stale(id);
}

void FairShare::stop(ActivityId id) {
  Activity& activity = activities_[id];
  for (const auto [resource, load] : activity.solo_loads) {
    if (keeps_settled_rates_ ? may_be_bottleneck_[resource] != 0 : is_contended(resource))
      changed_resources_.push_back(resource);
    solo_loads_[resource] -= load;
  }
  is_running_[id] = 0;
  activity.is_stale = false;
}

std::span<const ActivityId> FairShare::solve() {
  ++visit_;
  reached_.clear();
  if (keeps_settled_rates_) {
    solve_changes();
  } else {
    for (const ResourceId id : changed_resources_) {
      for (const Member& member : running_members(id)) mark_stale(member.activity);
    }
    for (const ActivityId id : stale_activities_) {
      if (activities_[id].is_stale) solve_component(id);
    }
  }
  changed_resources_.clear();
  stale_activities_.clear();
  return reached_;
}

void FairShare::solve_changes() {
  for (const ActivityId id : stale_activities_) {
    if (activities_[id].is_stale) release(id);
  }
  const size_t stale = reached_.size();
  // NOLINTNEXTLINE(modernize-loop-convert): spreading reaches more.
  for (size_t next = 0; next < stale; ++next) spread_rise(activities_[reached_[next]]);
  for (const ResourceId id : changed_resources_) open(id);
  if (!queued_.empty()) fill();
}

void FairShare::solve_component(ActivityId seed) {
  const size_t first = reached_.size();
  release(seed);
  for (size_t next = first; next < reached_.size(); ++next) {
    for (const SoloLoad& use : activities_[reached_[next]].solo_loads) {
      if (!is_contended(use.resource) || resources_[use.resource].is_queued) continue;
      for (const Member& member : running_members(use.resource)) {
        if (activities_[member.activity].visit != visit_) release(member.activity);
      }
      open(use.resource);
      queue(use.resource);
    }
  }
  if (!queued_.empty()) has_several_classes(first) ? fill_by_class(first) : fill();
}

void FairShare::reach(ActivityId id) {
  Activity& activity = activities_[id];
  activity.visit = visit_;
  activity.place = reached_.size();
  activity.former_rate = activity.rate;
  reached_.push_back(id);
}

void FairShare::release(ActivityId id) {
  reach(id);
  Activity& activity = activities_[id];
  activity.rate = activity.solo_rate;
  activity.bottleneck = kOwnCap;
  activity.is_stale = false;
}

// Its load has changed, so those that it stopped may get further.
void FairShare::open(ResourceId id) {
  Resource& resource = resources_[id];
  if (std::exchange(resource.visit, visit_) == visit_) return;
  resource.checked = 0;
  if (std::exchange(may_be_bottleneck_[id], 0) == 0) return;
  for (const Member& member : running_members(id)) {
    const Activity& activity = activities_[member.activity];
    if (activity.bottleneck != id || activity.visit == visit_) continue;
    push({activity.rate / activity.demand.weight * kRounding, member.activity, true});
    release(member.activity);
    queue(id);
  }
}

void FairShare::queue(ResourceId id) {
  if (std::exchange(resources_[id].is_queued, true)) return;
  queued_.push_back(id);
  // A large job's resources outgrow the cache. This way the waits for all that are queued overlap.
  __builtin_prefetch(resources_[id].members.data());
}

void FairShare::spread_rise(const Activity& activity) {
  for (const SoloLoad& use : activity.solo_loads) {
    if (!is_contended(use.resource)) continue;
    open(use.resource);
    if (resources_[use.resource].checked <= activity.place) queue(use.resource);
  }
}

void FairShare::push(const Mark& mark) {
  marks_.push_back(mark);
  std::push_heap(marks_.begin(), marks_.end(), std::greater());
}

// Those that stop below an equal share leave more for the others, which raises the share.
double FairShare::filling_level(ResourceId id, double at_least) {
  const Resource& resource = resources_[id];
  // Which members run is too random to branch on.
  running_.resize(std::max(running_.size(), resource.members.size()));
  size_t count = 0;
  for (const Member& member : resource.members) {
    running_[count] = member;
    count += is_running_[member.activity];
  }
  const auto members = std::span(running_).first(count);
  double load = 0;
  for (const Member& member : members) load += member.coefficient * activities_[member.activity].rate;
  if (load <= resource.capacity) return kUnlimited;

  for (double level = at_least;;) {
    double spare = resource.capacity;
    double rising_weight = 0;
    double first_stop = kUnlimited;
    for (const Member& member : members) {
      const Activity& activity = activities_[member.activity];
      const double stop = activity.rate / activity.demand.weight;
      if (stop <= level) {
        spare -= member.coefficient * activity.rate;
      } else {
        rising_weight += member.coefficient * activity.demand.weight;
        first_stop = std::min(first_stop, stop);
      }
    }
    if (rising_weight == 0) return kUnlimited;
    level = std::max(level, spare / rising_weight);
    if (level < first_stop) return level;
  }
}

void FairShare::check_queued() {
  for (const ResourceId id : queued_) {
    Resource& resource = resources_[id];
    resource.is_queued = false;
    resource.checked = reached_.size();
    const double level = filling_level(id, 0);
    if (level < resource.limit) push({resource.limit = level, id, false});
  }
  queued_.clear();
}

void FairShare::stop_members(ResourceId id, double level) {
  may_be_bottleneck_[id] = 1;
  for (const Member& member : running_members(id)) {
    Activity& activity = activities_[member.activity];
    const double rate = level * activity.demand.weight;
    if (activity.rate <= rate * kRounding) continue;
    if (activity.visit != visit_) reach(member.activity);
    activity.rate = rate;
    activity.bottleneck = id;
    if (rate * kRounding >= activity.former_rate) continue;
    for (const SoloLoad& use : activity.solo_loads) {
      if (may_be_bottleneck_[use.resource] != 0) open(use.resource);
    }
  }
}

// When an activity stops early, its other resources fill later. Their marks are corrected as they surface.
void FairShare::fill() {
  check_queued();
  while (!marks_.empty()) {
    std::pop_heap(marks_.begin(), marks_.end(), std::greater());
    const Mark mark = marks_.back();
    marks_.pop_back();
    if (mark.is_activity) {
      const Activity& activity = activities_[mark.id];
      if (activity.rate > activity.former_rate * kRounding) spread_rise(activity);
      // Those that shared a bottleneck pass together, and often share more.
      if (!marks_.empty() && marks_.front().is_activity && marks_.front().level == mark.level) continue;
    } else if (Resource& resource = resources_[mark.id]; resource.limit == mark.level) {
      resource.limit = filling_level(mark.id, mark.level);
      if (resource.limit <= mark.level * kRounding) {
        stop_members(mark.id, std::exchange(resource.limit, kUnlimited));
      } else if (resource.limit < kUnlimited) {
        push({resource.limit, mark.id, false});
      }
    }
    check_queued();
  }
}

bool FairShare::has_several_classes(size_t first_activity) const {
  const auto class_of = [&](ActivityId id) { return activities_[id].demand.traffic_class; };
  return !class_weights_.empty() &&
         std::ranges::any_of(std::span(reached_).subspan(first_activity),
                             [&](ActivityId id) { return class_of(id) != class_of(reached_.back()); });
}

void FairShare::fill_by_class(size_t first_activity) {
  std::ranges::sort(queued_);
  std::vector<double> capacities;
  capacities.reserve(queued_.size());
  for (const ResourceId id : queued_) capacities.push_back(resources_[id].capacity);
  const auto members = std::span(reached_).subspan(first_activity);
  std::vector<Uses> uses(members.size());
  std::vector<Demand> demands;
  demands.reserve(members.size());
  for (const ActivityId id : members) {
    const Activity& activity = activities_[id];
    Uses& own = uses[demands.size()];
    for (const Use& use : activity.demand.uses) {
      const auto place = std::ranges::lower_bound(queued_, use.resource);
      if (place != queued_.end() && *place == use.resource)
        own.push_back({static_cast<ResourceId>(place - queued_.begin()), use.coefficient});
    }
    demands.push_back({own, activity.solo_rate, activity.demand.weight, activity.demand.traffic_class});
  }
  const std::vector<double> rates = rates_by_class(demands, capacities, class_weights_);
  for (size_t member = 0; member < members.size(); ++member) activities_[members[member]].rate = rates[member];
  for (const ResourceId id : queued_) resources_[id].is_queued = false;
  queued_.clear();
}

}  // namespace gradwire
