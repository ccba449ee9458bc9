#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>

namespace gradwire {

// A sender's rate, by DCQCN as NICs run it, for gradwire-packet and for the model of one queue. Times are picoseconds,
// and rates are shares of the line's. Its timers are worked out when the rate is next needed.
class Dcqcn {
 public:
  struct Settings {
    double gain = 0;
    int64_t alpha_period = 0;
    int64_t decrease_period = 0;
    int64_t increase_period = 0;
    double additive_step = 0;
    double hyper_step = 0;
    double least_rate = 0;
  };

  explicit Dcqcn(const Settings& settings) : settings_(settings) {
    settings_.alpha_period = std::max<int64_t>(1, settings.alpha_period);
    settings_.increase_period = std::max<int64_t>(1, settings.increase_period);
    settings_.least_rate = std::min(1.0, settings.least_rate);
  }

  // After a cut come one step of fast recovery, one additive step, and then hyper steps.
  double rate(int64_t now) {
    while (next_increase_ <= now) {
      if (++increases_ > 1)
        target_ = std::min(1.0, target_ + (increases_ == 2 ? settings_.additive_step : settings_.hyper_step));
      rate_ = (rate_ + target_) / 2;
      if (rate_ > 1 - 1e-4) rate_ = 1;
      plan_increase();
    }
    return rate_;
  }

  // A congestion notification has come.
  void notify(int64_t now) {
    rate(now);
    if (has_been_cut_) update_alpha(now);
    last_notified_ = now;
    if (has_been_cut_ && now < last_cut_ + settings_.decrease_period) return;
    // Cuts with no increase between them leave the target alone.
    if (increases_ > 0) target_ = rate_;
    rate_ = std::max(settings_.least_rate, rate_ * (1 - alpha_ / 2));
    has_been_cut_ = true;
    last_cut_ = now;
    increases_ = 0;
    plan_increase();
  }

 private:
  static constexpr int64_t kNever = std::numeric_limits<int64_t>::max();

  void plan_increase() {
    next_increase_ = rate_ < 1 ? last_cut_ + (increases_ + 1) * settings_.increase_period : kNever;
  }

  // Alpha rises for the period that held the last notification, and decays in every period.
  void update_alpha(int64_t now) {
    const int64_t periods = now / settings_.alpha_period - last_notified_ / settings_.alpha_period;
    const double gain = settings_.gain;
    if (periods > 0) alpha_ = ((1 - gain) * alpha_ + gain) * std::pow(1 - gain, periods - 1);
  }

  Settings settings_;
  double rate_ = 1;
  double target_ = 1;
  double alpha_ = 1;
  bool has_been_cut_ = false;
  int64_t last_cut_ = 0;
  int64_t last_notified_ = 0;
  int64_t increases_ = 0;
  int64_t next_increase_ = kNever;
};

}  // namespace gradwire
