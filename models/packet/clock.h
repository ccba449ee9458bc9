#pragma once

#include <cstdint>
#include <functional>

namespace gradwire::packet {

using Picoseconds = int64_t;
using Action = std::function<void()>;

// Throws beyond 26 days, which leaves room to add several.
Picoseconds from_seconds(double seconds);
constexpr double in_seconds(Picoseconds time) { return static_cast<double>(time) * 1e-12; }

// ns-3's event loop, which its TCP shares. There is one in a process.
class Clock {
 public:
  Clock();
  Clock(const Clock&) = delete;
  ~Clock();

  static Picoseconds now();
  static void after(Picoseconds delay, Action action);
  static void at(Picoseconds time, Action action) { after(time - now(), std::move(action)); }
  // Until no event is left, or one calls stop().
  static void run();
  static void stop();
};

// A timeout that is put off far more often than it expires, so putting it off makes no event.
class Timer {
 public:
  explicit Timer(Action expired) : expired_(std::move(expired)) {}
  Timer(const Timer&) = delete;

  // A deadline must not be earlier than the one before.
  void start(Picoseconds delay);
  void cancel() { is_running_ = false; }
  bool is_running() const { return is_running_; }

 private:
  void check();

  Action expired_;
  Picoseconds deadline_ = 0;
  bool is_running_ = false;
  bool has_event_ = false;
};

}  // namespace gradwire::packet
