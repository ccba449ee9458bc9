#include "sim/simulation.h"

#include <algorithm>
#include <cmath>

#include "sim/cancellation.h"

namespace gradwire {
namespace {

constexpr auto kLater = [](const auto& a, const auto& b) {
  return a.time.count() != b.time.count() ? a.time.count() > b.time.count() : a.sequence > b.sequence;
};

}  // namespace

void Simulation::push(Duration delay, Wakeup wakeup, ActivityId activity) {
  const Event event{now_ + delay, ++sequence_, wakeup.process, wakeup.tag, activity};
  if (delay == Duration()) {
    immediate_.push_back(event);
    return;
  }
  if (event.time.count() >> 62 != 0) checked_round(event.time.real());
  future_.push_back(event);
  std::push_heap(future_.begin(), future_.end(), kLater);
}

void Simulation::after(Duration delay, Wakeup wakeup) { push(delay, wakeup, kTimer); }

void Simulation::start(double work, const Demand& demand, Wakeup done) {
  if (work <= 0 || demand.uses.empty()) {
    after(seconds(work / demand.cap), done);
    return;
  }
  const ActivityId id = shares_.add(demand);
  if (id >= progress_.size()) progress_.resize(id + 1);
  progress_[id] = {.remaining = work, .rate = 0, .since = now_, .finish_sequence = 0, .done = done};
}

void Simulation::reschedule_changed() {
  for (const ActivityId id : shares_.solve()) {
    Progress& progress = progress_[id];
    const double rate = shares_.rate(id);
    if (std::abs(rate - progress.rate) <= 1e-12 * rate) continue;
    progress.remaining = std::max(0.0, progress.remaining - progress.rate * in_seconds(now_ - progress.since));
    progress.rate = rate;
    progress.since = now_;
    push(seconds(progress.remaining / rate), progress.done, id);
    progress.finish_sequence = sequence_;
  }
}

void Simulation::dispatch(const Event& event) {
  if (event.activity != kTimer) {
    if (progress_[event.activity].finish_sequence != event.sequence) return;
    shares_.remove(event.activity);
  }
  now_ = event.time;
  if (events_run_++ % 256 == 0) throw_if_cancelled();
  event.process->wake(event.tag);
}

void Simulation::run() {
  while (true) {
    const bool heap_is_due = !future_.empty() && future_.front().time == now_;
    if (!heap_is_due && !immediate_.empty()) {
      const Event event = immediate_.front();
      immediate_.pop_front();
      dispatch(event);
    } else if (!heap_is_due && !shares_.is_solved()) {
      reschedule_changed();
    } else if (!future_.empty()) {
      std::pop_heap(future_.begin(), future_.end(), kLater);
      const Event event = future_.back();
      future_.pop_back();
      dispatch(event);
    } else {
      return;
    }
  }
}

}  // namespace gradwire
