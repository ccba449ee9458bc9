#pragma once

#include <ranges>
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
// The rates come from progressive filling: all rise with one level, x / weight, and each stops at its cap or when one
// of its resources is full. After a change, the filling is repeated only where it goes otherwise than before. An
// activity that stops at its old level does not disturb its other resources, and one that the change never reaches is
// taken to stop there. A resource that could serve all its activities at their solo rates is never looked at.
class FairShare {
 public:
  // Without `keeps_settled_rates`, a change spreads across every contended resource. The rates are the same.
  explicit FairShare(bool keeps_settled_rates = true) : keeps_settled_rates_(keeps_settled_rates) {}

  ResourceId add_resource(double capacity);
  void set_capacity(ResourceId id, double capacity);
  // By traffic class, before any activity is added. Without them all activities are of one.
  void set_class_weights(std::vector<double> weights);

  // A new activity is idle. One that runs many times is cheapest to keep, since starting and stopping it touch little
  // memory. Its id is free for reuse once it is removed, which it must be idle for.
  ActivityId add(const Demand& demand);
  void remove(ActivityId id);
  // `cap` takes the place of its demand's.
  void start(ActivityId id, double cap);
  void stop(ActivityId id);

  // Brings the rates up to date. Returns the activities whose rate was recomputed, valid until the next call.
  std::span<const ActivityId> solve();
  bool is_solved() const { return changed_resources_.empty() && stale_activities_.empty(); }
  double rate(ActivityId id) const { return activities_[id].rate; }

 private:
  static constexpr ResourceId kOwnCap = ~0U;

  // Solo loads only say where to look, so they are counted in these parts of a capacity, and rounded up. Whole numbers
  // do not drift, and those of a large job fit in the cache.
  static constexpr uint32_t kFullLoad = 1 << 10;

  struct Member {
    ActivityId activity;
    double coefficient;
  };
  struct alignas(64) Resource {
    double capacity = 0;
    std::vector<Member> members;  // Also those that are idle.
    // Working state of solve().
    uint64_t visit = 0;
    double limit = kUnlimited;  // Its entry in the heap.
    uint32_t checked = 0;       // How many activities had been reached when that was worked out.
    bool is_queued = false;
  };
  struct SoloLoad {
    ResourceId resource;
    uint32_t load;
  };
  struct Activity {
    double rate = 0;  // During a solve, where it will stop unless a resource fills first.
    uint64_t visit = 0;
    ResourceId bottleneck = kOwnCap;
    uint32_t place = 0;  // Among those reached.
    Demand demand;
    double solo_rate = 0;  // Zero until it is worked out.
    double former_rate = 0;
    std::vector<SoloLoad> solo_loads;
    bool is_stale = false;  // Its rate must be solved again.
  };
  // The level at which a resource fills, or at which an activity passes its former rate.
  struct Mark {
    double level;
    uint32_t id;
    bool is_activity;

    bool operator>(const Mark& other) const { return level > other.level; }
  };

  bool is_contended(ResourceId id) const { return solo_loads_[id] > kFullLoad; }
  auto running_members(ResourceId id) const {
    return resources_[id].members |
           std::views::filter([this](const Member& member) { return is_running_[member.activity] != 0; });
  }

  void work_out_solo_loads(Activity& activity);
  void mark_stale(ActivityId id);
  void solve_changes();
  void solve_component(ActivityId seed);
  void reach(ActivityId id);
  void release(ActivityId id);
  void open(ResourceId id);
  void queue(ResourceId id);
  void spread_rise(const Activity& activity);
  void push(const Mark& mark);
  double filling_level(ResourceId id, double at_least);
  void check_queued();
  void stop_members(ResourceId id, double level);
  void fill();
  bool has_several_classes(size_t first_activity) const;
  void fill_by_class(size_t first_activity);

  bool keeps_settled_rates_;
  std::vector<Resource> resources_;
  std::vector<uint32_t> solo_loads_;        // By resource: of its running members together.
  std::vector<uint8_t> may_be_bottleneck_;  // By resource: it has stopped an activity since it was last opened.
  std::vector<Activity> activities_;
  std::vector<uint8_t> is_running_;  // By activity.
  std::vector<double> class_weights_;
  std::vector<ActivityId> free_ids_;
  std::vector<ResourceId> changed_resources_;
  std::vector<ActivityId> stale_activities_;

  uint64_t visit_ = 0;
  std::vector<ActivityId> reached_;
  std::vector<ResourceId> queued_;  // Those that may now fill sooner than the heap says.
  std::vector<Member> running_;     // Of the resource in hand.
  std::vector<Mark> marks_;         // A heap.
};

}  // namespace gradwire
