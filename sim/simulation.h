#pragma once

#include <vector>

#include "sim/event_queue.h"
#include "sim/fair_share.h"
#include "sim/units.h"

namespace gradwire {

// Something that the simulation wakes. The tag tells it what for; an event needs no allocation.
class Process {
 public:
  virtual ~Process() = default;
  virtual void wake(uint32_t tag) = 0;
};

struct Wakeup {
  Process* process = nullptr;
  uint32_t tag = 0;
};

// The clock: timers, and activities that work off an amount at the rates that FairShare gives them.
// Events of one instant run in the order in which they were made, and rates are solved once after them all.
class Simulation {
 public:
  // See FairShare.
  explicit Simulation(bool keeps_settled_rates = true) : shares_(keeps_settled_rates) {}

  Duration now() const { return now_; }

  ResourceId add_resource(double capacity) { return shares_.add_resource(capacity); }
  void set_capacity(ResourceId id, double capacity) { shares_.set_capacity(id, capacity); }
  void set_class_weights(std::vector<double> weights) { shares_.set_class_weights(std::move(weights)); }

  void after(Duration delay, Wakeup wakeup) { push(delay, {wakeup.process, wakeup.tag}); }
  void start(double work, const Demand& demand, Wakeup done);
  // An activity that is kept, and may be started whenever it has ended. That is quicker than a new one each time.
  ActivityId keep(const Demand& demand) { return add(demand, /*is_kept=*/true); }
  void start(double work, ActivityId kept, double cap, Wakeup done);

  // Returns when no event is left.
  void run();

 private:
  // A timer, or without a process the end of the activity that `tag` names.
  struct Event {
    Process* process;
    uint32_t tag;
    uint32_t forecast = 0;
  };
  // Progress is lazy: it is brought up to date only when the rate changes.
  struct Progress {
    double remaining;
    double rate;
    Duration since;
    uint32_t forecast;  // Counts the times that its end was set. Events with another count are stale.
    bool is_kept;
    Wakeup done;
  };

  void push(Duration delay, const Event& event) {
    const Duration time = now_ + delay;
    if (time.count() >> 62 != 0) throw_out_of_range();
    events_.push(time, event);
  }
  ActivityId add(const Demand& demand, bool is_kept);
  void reschedule_changed();
  void dispatch(const Event& event);

  Duration now_;
  uint64_t events_run_ = 0;
  EventQueue<Event> events_;
  FairShare shares_;
  std::vector<Progress> progress_;
};

}  // namespace gradwire
