#pragma once

#include <span>
#include <vector>

#include "sim/resource.h"
#include "sim/units.h"

namespace gradwire {

using ActivityId = uint32_t;

struct Demand {
  std::span<const Use> uses;  // Each resource at most once. Must outlive the activity.
  double cap = kUnlimited;
  double weight = 1;
  int traffic_class = 0;
};

// Weighted max-min fairness. Rates x satisfy sum(coefficient * x) <= capacity on every resource and x <= cap, and
// each activity is at its cap or uses a full resource on which no other has a higher x / weight.
//
// With traffic classes, a full resource is first shared among the classes that want more, by their weights, and the
// rule above holds within each class.
//
// Only what a change can reach is solved again. A resource that could serve all its activities at their solo rates
// constrains nobody, so changes do not spread across it.
class FairShare {
 public:
  ResourceId add_resource(double capacity);
  void set_capacity(ResourceId id, double capacity);
  // By traffic class, before any activity is added. Without them all activities are of one.
  void set_class_weights(std::vector<double> weights) { class_weights_ = std::move(weights); }

  // The id is free for reuse once removed.
  ActivityId add(const Demand& demand);
  void remove(ActivityId id);

  // Brings the rates up to date. Returns the activities whose rate was recomputed, valid until the next call.
  std::span<const ActivityId> solve();
  bool is_solved() const { return changed_resources_.empty() && changed_activities_.empty(); }
  double rate(ActivityId id) const { return activities_[id].rate; }

 private:
  struct Member {
    ActivityId activity;
    double coefficient;
  };
  struct Resource {
    double capacity = 0;
    double solo_load = 0;
    std::vector<Member> members;
    // Working state of solve().
    uint64_t visit = 0;
    double spare = 0;
    double rising_weight = 0;
    size_t rising_members = 0;

    bool is_contended() const { return solo_load > capacity * (1 + 1e-9) && members.size() > 1; }
  };
  struct Activity {
    Demand demand;
    double solo_rate = 0;
    double rate = 0;
    uint64_t visit = 0;
    bool alive = false;
    bool rising = false;
  };
  struct Limit {
    double level;
    uint32_t id;
    bool is_cap;
  };

  void update_solo_rate(Activity& activity);
  void visit_activity(ActivityId id);
  void visit_resource(ResourceId id);
  void fill(size_t first_activity);
  bool has_several_classes(size_t first_activity) const;
  void fill_by_class(size_t first_activity);
  void freeze(ActivityId id, double rate);

  std::vector<Resource> resources_;
  std::vector<Activity> activities_;
  std::vector<double> class_weights_;
  std::vector<ActivityId> free_ids_;
  std::vector<ResourceId> changed_resources_;
  std::vector<ActivityId> changed_activities_;

  uint64_t visit_ = 0;
  std::vector<ActivityId> reached_;
  std::vector<ResourceId> component_;
  std::vector<Limit> limits_;
};

}  // namespace gradwire
