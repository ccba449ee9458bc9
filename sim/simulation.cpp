#include "sim/simulation.h"

#include <algorithm>
#include <cmath>

#include "sim/cancellation.h"

namespace gradwire {

ActivityId Simulation::add(const Demand& demand, bool is_kept) {
  const ActivityId id = shares_.add(demand);
  if (id >= progress_.size()) progress_.resize(id + 1);
  progress_[id].is_kept = is_kept;
  return id;
}

void Simulation::start(double work, const Demand& demand, Wakeup done) {
  if (work <= 0 || demand.uses.empty()) return after(seconds(work / demand.cap), done);
  start(work, add(demand, /*is_kept=*/false), demand.cap, done);
}

void Simulation::start(double work, ActivityId kept, double cap, Wakeup done) {
  if (work <= 0) return after({}, done);
  shares_.start(kept, cap);
  Progress& progress = progress_[kept];
  progress.remaining = work;
  progress.rate = 0;
  progress.since = now_;
  progress.done = done;
}

void Simulation::reschedule_changed() {
  for (const ActivityId id : shares_.solve()) {
    Progress& progress = progress_[id];
    const double rate = shares_.rate(id);
    if (std::abs(rate - progress.rate) <= 1e-12 * rate) continue;
    progress.remaining = std::max(0.0, progress.remaining - progress.rate * in_seconds(now_ - progress.since));
    progress.rate = rate;
    progress.since = now_;
    push(seconds(progress.remaining / rate), {nullptr, id, ++progress.forecast});
  }
}

void Simulation::dispatch(const Event& event) {
  Wakeup wakeup{event.process, event.tag};
  if (event.process == nullptr) {
    const Progress& progress = progress_[event.tag];
    if (progress.forecast != event.forecast) return;
    wakeup = progress.done;
    shares_.stop(event.tag);
    if (!progress.is_kept) shares_.remove(event.tag);
  }
  now_ = events_.present();
  if (events_run_++ % 256 == 0) throw_if_cancelled();
  wakeup.process->wake(wakeup.tag);
}

void Simulation::run() {
  while (true) {
    if (events_.has_due()) {
      dispatch(events_.pop_due());
    } else if (!shares_.is_solved()) {
      reschedule_changed();
    } else if (events_.has_later()) {
      events_.advance();
    } else {
      // The last events may have been stale.
      events_.rewind(now_);
      return;
    }
  }
}

}  // namespace gradwire
