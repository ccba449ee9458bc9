#pragma once

#include <algorithm>
#include <boost/container/small_vector.hpp>
#include <limits>

#include "sim/simulation.h"

namespace gradwire {

// A GPU's SMs, which the kernels that run at once share equally. No kernel uses anything else, so this needs no solver.
// NOLINTNEXTLINE(bugprone-exception-escape): moving an empty list allocates nothing.
class Processor : private Process {
 public:
  explicit Processor(Simulation& simulation) : simulation_(simulation) {}

  // `work` is in seconds at a speed of one. The processor must not move while it has any.
  void start(double work, Wakeup done) {
    if (work <= 0) return simulation_.after({}, done);
    catch_up();
    kernels_.push_back({work, done});
    forecast();
  }

  void set_speed(double speed) {
    if (!kernels_.empty()) catch_up();
    speed_ = speed;
    forecast();
  }

 private:
  static constexpr Duration kNever{std::numeric_limits<int64_t>::max()};

  struct Kernel {
    double remaining;
    Wakeup done;
  };

  double rate() const { return kernels_.size() == 1 ? speed_ : speed_ / static_cast<double>(kernels_.size()); }
  auto first_to_end() { return std::ranges::min_element(kernels_, {}, &Kernel::remaining); }

  void catch_up() {
    const Duration now = simulation_.now();
    if (now == since_) return;
    for (Kernel& kernel : kernels_)
      kernel.remaining = std::max(0.0, kernel.remaining - rate() * in_seconds(now - since_));
    since_ = now;
  }

  void forecast() {
    if (kernels_.empty() || due_ == since_) return;
    due_ = since_ + seconds(first_to_end()->remaining / rate());
    if (due_ < alarm_) set_alarm();
  }

  void set_alarm() {
    alarm_ = due_;
    simulation_.after(due_ - simulation_.now(), {this});
  }

  void wake(uint32_t /*tag*/) override {
    if (simulation_.now() != alarm_) return;
    if (alarm_ < due_) return set_alarm();
    catch_up();
    const auto ended = first_to_end();
    const Wakeup done = ended->done;
    kernels_.erase(ended);
    alarm_ = due_ = kNever;
    forecast();
    done.process->wake(done.tag);
  }

  Simulation& simulation_;
  boost::container::small_vector<Kernel, 1> kernels_;
  double speed_ = 1;
  Duration since_;
  Duration due_ = kNever;    // The end of the first kernel.
  Duration alarm_ = kNever;  // No later than that. One that has been replaced by an earlier one is ignored.
};

}  // namespace gradwire
