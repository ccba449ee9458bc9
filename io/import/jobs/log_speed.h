#pragma once

#include <array>
#include <map>

#include "io/import/jobs/text.h"

namespace gradwire::jobs {

// A job's speed, in whichever units its log has.
struct Speed {
  std::optional<double> step_s;
  std::optional<double> tokens_per_s_per_gpu;
  std::optional<double> samples_per_s;
  size_t readings = 0;        // That the median is of.
  bool is_whole_run = false;  // A mean that includes the start, saves and evaluations.
};

// Gathers the speeds in the lines of one run.
class SpeedLines {
 public:
  void take(std::string_view line);
  // Whether steps have been logged. A progress bar does not count, as loading has those too.
  bool has_steps() const;
  // Medians, without the warm-up.
  Speed speed() const;

 private:
  // From the most telling to the least.
  enum Kind { kStepTime, kEngineTime, kTokenRate, kSampleRate, kKinds };
  // Seconds since some start, by step.
  using Clock = std::map<double, double>;

  void add(Kind kind, std::optional<double> step, std::optional<double> value);
  void take_progress_bar(std::string_view line);

  std::array<std::map<double, double>, kKinds> readings_;  // By step, since several ranks may print one.
  Clock clock_;
  std::map<double, Clock> bars_;  // By their totals.
  std::map<double, std::vector<double>> bar_step_times_;
  std::optional<double> batch_;
  std::optional<double> runtime_s_;
  std::optional<double> steps_per_s_;
  std::optional<double> total_steps_;
};

// Seconds from "01:02:03.5" or "02:03".
std::optional<double> clock_seconds(std::string_view text);
// Where the line's first date, as 2024-05-17, begins.
std::optional<size_t> place_of_date(std::string_view line);

}  // namespace gradwire::jobs
