#include "sim/fair_share.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "sim/traffic_classes.h"

namespace gradwire {
namespace {

// Rates that differ by less than this factor differ only in their rounding.
constexpr double kRounding = 1 + 1e-12;

}  // namespace

ResourceId FairShare::add_resource(double capacity) {
  resources_.push_back({.capacity = capacity});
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
    for (const Use& use : activities_[member.activity].demand.uses) {
      if (resources_[use.resource].is_contended()) changed_resources_.push_back(use.resource);
    }
    update_solo_rate(activities_[member.activity]);
    mark_stale(member.activity);
  }
}

void FairShare::update_solo_rate(Activity& activity) {
  double solo = activity.demand.cap;
  for (const Use& use : activity.demand.uses)
    solo = std::min(solo, resources_[use.resource].capacity / use.coefficient);
  for (const Use& use : activity.demand.uses) {
    resources_[use.resource].solo_load += use.coefficient * (solo - activity.solo_rate);
  }
  activity.solo_rate = solo;
}

ActivityId FairShare::add(const Demand& demand) {
  if (free_ids_.empty()) {
    free_ids_.push_back(activities_.size());
    activities_.emplace_back();
  }
  const ActivityId id = free_ids_.back();
  free_ids_.pop_back();
  activities_[id] = {.demand = demand};
  update_solo_rate(activities_[id]);
  for (const Use& use : demand.uses) resources_[use.resource].members.push_back({id, use.coefficient});
  mark_stale(id);
  return id;
}

void FairShare::remove(ActivityId id) {
  Activity& activity = activities_[id];
  // A large job's resources outgrow the cache. This waits for them all at once, and the search below would not.
  for (const Use& use : activity.demand.uses) __builtin_prefetch(resources_[use.resource].members.data());
  for (const Use& use : activity.demand.uses) {
    Resource& resource = resources_[use.resource];
    if (resource.is_contended()) changed_resources_.push_back(use.resource);
    *std::ranges::find(resource.members, id, &Member::activity) = resource.members.back();
    resource.members.pop_back();
    // Starting again from zero keeps rounding errors from piling up.
    resource.solo_load = resource.members.empty() ? 0 : resource.solo_load - use.coefficient * activity.solo_rate;
  }
  activity.is_stale = false;
  free_ids_.push_back(id);
}

std::span<const ActivityId> FairShare::solve() {
  ++visit_;
  reached_.clear();
  if (keeps_settled_rates_) {
    solve_changes();
  } else {
    for (const ResourceId id : changed_resources_) {
      for (const Member& member : resources_[id].members) mark_stale(member.activity);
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
    for (const Use& use : activities_[reached_[next]].demand.uses) {
      const Resource& resource = resources_[use.resource];
      if (!resource.is_contended() || resource.is_queued) continue;
      for (const Member& member : resource.members) {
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
  for (const Member& member : resource.members) {
    const Activity& activity = activities_[member.activity];
    if (activity.bottleneck != id || activity.visit == visit_) continue;
    push({activity.rate / activity.demand.weight * kRounding, member.activity, true});
    release(member.activity);
    queue(id);
  }
}

void FairShare::queue(ResourceId id) {
  if (!std::exchange(resources_[id].is_queued, true)) queued_.push_back(id);
}

void FairShare::spread_rise(const Activity& activity) {
  for (const Use& use : activity.demand.uses) {
    const Resource& resource = resources_[use.resource];
    if (!resource.is_contended()) continue;
    open(use.resource);
    if (resource.checked <= activity.place) queue(use.resource);
  }
}

void FairShare::push(const Mark& mark) {
  marks_.push_back(mark);
  std::push_heap(marks_.begin(), marks_.end(), std::greater());
}

// Those that stop below an equal share leave more for the others, which raises the share.
double FairShare::filling_level(const Resource& resource, double at_least) const {
  for (double level = at_least;;) {
    double spare = resource.capacity;
    double rising_weight = 0;
    double first_stop = kUnlimited;
    for (const Member& member : resource.members) {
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
    const double level = filling_level(resource, 0);
    if (level < resource.limit) push({resource.limit = level, id, false});
  }
  queued_.clear();
}

void FairShare::stop_members(ResourceId id, double level) {
  for (const Member& member : resources_[id].members) {
    Activity& activity = activities_[member.activity];
    const double rate = level * activity.demand.weight;
    if (activity.rate <= rate * kRounding) continue;
    if (activity.visit != visit_) reach(member.activity);
    activity.rate = rate;
    activity.bottleneck = id;
    if (rate * kRounding >= activity.former_rate) continue;
    for (const Use& use : activity.demand.uses) {
      if (resources_[use.resource].is_contended()) open(use.resource);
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
      resource.limit = filling_level(resource, mark.level);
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
