#include "models/packet/clock.h"

#include <stdexcept>

#include "sim/event_queue.h"

namespace gradwire::packet {
namespace {

struct Agenda {
  EventQueue<Clock::Event> events;
  bool is_stopped = false;
};

// It is never destroyed, so what its last events hold stays reachable until the process ends.
Agenda& agenda() {
  static auto* const only = new Agenda;
  return *only;
}

}  // namespace

void throw_too_late() { throw std::runtime_error("the simulated time passed 26 days"); }

void Clock::push(Picoseconds delay, const Event& event) {
  if (delay > kLatestTime - present) throw_too_late();
  agenda().events.push(Duration(present + delay), event);
}

bool Clock::run() {
  Agenda& all = agenda();
  all.is_stopped = false;
  while (!all.is_stopped) {
    if (all.events.has_due()) {
      all.events.pop_due()();
    } else if (all.events.has_later()) {
      all.events.advance();
      present = all.events.present().count();
    } else {
      return false;
    }
  }
  return true;
}

void Clock::stop() { agenda().is_stopped = true; }

std::optional<Picoseconds> Clock::next_event() {
  const EventQueue<Event>& events = agenda().events;
  if (events.has_due()) return present;
  return events.has_later() ? std::optional(events.next_time().count()) : std::nullopt;
}

void Timer::start(Picoseconds delay) {
  deadline_ = Clock::now() + delay;
  is_running_ = true;
  if (has_event_) return;
  has_event_ = true;
  Clock::after(delay, [this] { check(); });
}

void Timer::check() {
  has_event_ = false;
  if (!is_running_) return;
  if (Clock::now() < deadline_) return start(deadline_ - Clock::now());
  is_running_ = false;
  expired_();
}

}  // namespace gradwire::packet
