#include "sim/fair_share.h"

#include <algorithm>

#include "sim/traffic_classes.h"

namespace gradwire {

ResourceId FairShare::add_resource(double capacity) {
  resources_.push_back({.capacity = capacity});
  return resources_.size() - 1;
}

void FairShare::set_capacity(ResourceId id, double capacity) {
  resources_[id].capacity = capacity;
  for (const Member& member : resources_[id].members) {
    for (const Use& use : activities_[member.activity].demand.uses) {
      if (resources_[use.resource].is_contended()) changed_resources_.push_back(use.resource);
    }
    update_solo_rate(activities_[member.activity]);
    changed_activities_.push_back(member.activity);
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
  activities_[id] = {.demand = demand, .alive = true};
  for (const Use& use : demand.uses) resources_[use.resource].members.push_back({id, use.coefficient});
  update_solo_rate(activities_[id]);
  changed_activities_.push_back(id);
  return id;
}

void FairShare::remove(ActivityId id) {
  Activity& activity = activities_[id];
  for (const Use& use : activity.demand.uses) {
    Resource& resource = resources_[use.resource];
    if (resource.is_contended()) changed_resources_.push_back(use.resource);
    *std::ranges::find(resource.members, id, &Member::activity) = resource.members.back();
    resource.members.pop_back();
    // Starting again from zero keeps rounding errors from piling up.
    resource.solo_load = resource.members.empty() ? 0 : resource.solo_load - use.coefficient * activity.solo_rate;
  }
  activity.alive = false;
  free_ids_.push_back(id);
}

std::span<const ActivityId> FairShare::solve() {
  ++visit_;
  reached_.clear();
  for (const ResourceId id : changed_resources_) {
    if (resources_[id].visit == visit_) continue;
    resources_[id].visit = visit_;
    for (const Member& member : resources_[id].members) changed_activities_.push_back(member.activity);
  }
  ++visit_;
  for (const ActivityId seed : changed_activities_) {
    const size_t first = reached_.size();
    component_.clear();
    visit_activity(seed);
    for (size_t next = first; next < reached_.size(); ++next) {
      for (const Use& use : activities_[reached_[next]].demand.uses) {
        const Resource& resource = resources_[use.resource];
        if (resource.is_contended() && resource.visit != visit_) visit_resource(use.resource);
      }
    }
    if (!component_.empty()) has_several_classes(first) ? fill_by_class(first) : fill(first);
  }
  changed_resources_.clear();
  changed_activities_.clear();
  return reached_;
}

void FairShare::visit_activity(ActivityId id) {
  Activity& activity = activities_[id];
  if (!activity.alive || activity.visit == visit_) return;
  activity.visit = visit_;
  activity.rate = activity.solo_rate;
  activity.rising = true;
  reached_.push_back(id);
}

void FairShare::visit_resource(ResourceId id) {
  Resource& resource = resources_[id];
  resource.visit = visit_;
  resource.spare = resource.capacity;
  resource.rising_weight = 0;
  resource.rising_members = resource.members.size();
  for (const Member& member : resource.members) {
    resource.rising_weight += member.coefficient * activities_[member.activity].demand.weight;
    visit_activity(member.activity);
  }
  component_.push_back(id);
}

// Progressive filling: all rates rise with one level, and each stops at the first limit that it meets.
// A resource's limit only ever grows, so a stale entry in the heap is corrected when it surfaces.
void FairShare::fill(size_t first_activity) {
  const auto higher = [](const Limit& a, const Limit& b) { return a.level > b.level; };
  const auto level_of = [](const Resource& resource) { return resource.spare / resource.rising_weight; };
  limits_.clear();
  for (const ResourceId id : component_) limits_.push_back({level_of(resources_[id]), id, false});
  for (const ActivityId id : std::span(reached_).subspan(first_activity)) {
    limits_.push_back({activities_[id].solo_rate / activities_[id].demand.weight, id, true});
  }
  std::make_heap(limits_.begin(), limits_.end(), higher);

  for (size_t rising = reached_.size() - first_activity; rising > 0;) {
    std::pop_heap(limits_.begin(), limits_.end(), higher);
    const Limit limit = limits_.back();
    limits_.pop_back();
    const auto stop = [&](ActivityId id) {
      if (!activities_[id].rising) return;
      freeze(id, limit.level * activities_[id].demand.weight);
      --rising;
    };
    if (limit.is_cap) {
      stop(limit.id);
      continue;
    }
    const Resource& resource = resources_[limit.id];
    if (resource.rising_members == 0) continue;
    if (level_of(resource) > limit.level * (1 + 1e-12)) {
      limits_.push_back({level_of(resource), limit.id, false});
      std::push_heap(limits_.begin(), limits_.end(), higher);
      continue;
    }
    for (const Member& member : resource.members) stop(member.activity);
  }
}

bool FairShare::has_several_classes(size_t first_activity) const {
  const auto class_of = [&](ActivityId id) { return activities_[id].demand.traffic_class; };
  return !class_weights_.empty() &&
         std::ranges::any_of(std::span(reached_).subspan(first_activity),
                             [&](ActivityId id) { return class_of(id) != class_of(reached_.back()); });
}

void FairShare::fill_by_class(size_t first_activity) {
  std::ranges::sort(component_);
  std::vector<double> capacities;
  capacities.reserve(component_.size());
  for (const ResourceId id : component_) capacities.push_back(resources_[id].capacity);
  const auto members = std::span(reached_).subspan(first_activity);
  std::vector<Uses> uses(members.size());
  std::vector<Demand> demands;
  demands.reserve(members.size());
  for (const ActivityId id : members) {
    const Activity& activity = activities_[id];
    Uses& own = uses[demands.size()];
    for (const Use& use : activity.demand.uses) {
      const auto place = std::ranges::lower_bound(component_, use.resource);
      if (place != component_.end() && *place == use.resource)
        own.push_back({static_cast<ResourceId>(place - component_.begin()), use.coefficient});
    }
    demands.push_back({own, activity.solo_rate, activity.demand.weight, activity.demand.traffic_class});
  }
  const std::vector<double> rates = rates_by_class(demands, capacities, class_weights_);
  for (size_t member = 0; member < members.size(); ++member) activities_[members[member]].rate = rates[member];
}

void FairShare::freeze(ActivityId id, double rate) {
  Activity& activity = activities_[id];
  activity.rate = rate;
  activity.rising = false;
  for (const Use& use : activity.demand.uses) {
    Resource& resource = resources_[use.resource];
    if (resource.visit != visit_) continue;
    resource.spare -= use.coefficient * rate;
    resource.rising_weight -= use.coefficient * activity.demand.weight;
    --resource.rising_members;
  }
}

}  // namespace gradwire
