#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <new>
#include <optional>
#include <type_traits>

namespace gradwire::packet {

using Picoseconds = int64_t;
using Action = std::function<void()>;

// About 26 days, which leaves room to add several.
inline constexpr Picoseconds kLatestTime = Picoseconds{1} << 61;

[[noreturn]] void throw_too_late();
constexpr double in_seconds(Picoseconds time) { return static_cast<double>(time) * 1e-12; }
inline Picoseconds from_seconds(double seconds) {
  if (seconds > in_seconds(kLatestTime)) throw_too_late();
  // Twice the time, rounded down and then halved upwards, is the nearest picosecond without a call to the library.
  return (static_cast<Picoseconds>(seconds * 2e12) + 1) / 2;
}

// The event loop. There is one in a process, because ns-3's TCP runs on it too.
class Clock {
 public:
  // Something to call once. Nearly all are two pointers, which it holds in place.
  class Event {
   public:
    Event() = default;
    template <class Callable>
    explicit Event(Callable callable) {
      if constexpr (sizeof(Callable) <= sizeof(Storage) && std::is_trivially_copyable_v<Callable>) {
        new (static_cast<void*>(storage_.data())) Callable(callable);
        call_ = [](Storage& held) { (*std::launder(reinterpret_cast<Callable*>(held.data())))(); };
      } else {
        storage_[0] = new Callable(std::move(callable));
        call_ = [](Storage& held) { (*std::unique_ptr<Callable>(static_cast<Callable*>(held[0])))(); };
      }
    }

    void operator()() { call_(storage_); }

   private:
    using Storage = std::array<void*, 2>;

    void (*call_)(Storage&) = nullptr;
    Storage storage_{};
  };

  static Picoseconds now() { return present; }
  template <class Callable>
  static void after(Picoseconds delay, Callable callable) {
    push(delay, Event(std::move(callable)));
  }
  template <class Callable>
  static void at(Picoseconds time, Callable callable) {
    after(time - now(), std::move(callable));
  }

  // Until an event calls stop(). False if none is left before that.
  static bool run();
  static void stop();
  // No event comes sooner. Empty if none is left.
  static std::optional<Picoseconds> next_event();

 private:
  static void push(Picoseconds delay, const Event& event);

  static inline Picoseconds present = 0;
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
