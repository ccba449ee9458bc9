#include "io/import/jobs/log_speed.h"

#include <algorithm>
#include <chrono>
#include <cmath>

namespace gradwire::jobs {
namespace {

// The first steps compile kernels and open connections.
std::optional<double> steady_median(std::vector<double> values, size_t& count) {
  if (values.empty()) return {};
  if (values.size() > 1) values.erase(values.begin(), values.begin() + std::max<ptrdiff_t>(1, std::ssize(values) / 10));
  std::ranges::sort(values);
  count = values.size();
  return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

std::vector<double> values_of(const std::map<double, double>& by_step) {
  std::vector<double> values;
  values.reserve(by_step.size());
  for (const auto& reading : by_step) values.push_back(reading.second);
  return values;
}

// Over spans of at least `least_span` seconds, since some clocks count only whole ones.
std::vector<double> step_times(const std::map<double, double>& clock, double least_span) {
  std::vector<double> times;
  for (auto from = clock.begin(), to = from; to != clock.end(); ++to) {
    if (to->second - from->second < least_span) continue;
    times.push_back((to->second - from->second) / (to->first - from->first));
    from = to;
  }
  return times;
}

std::optional<double> time_stamp(std::string_view line) {
  const std::optional<size_t> at = place_of_date(line);
  if (!at || line.size() < *at + 19) return {};
  const auto part = [&](size_t offset, size_t length) {
    return std::stoi(std::string(line.substr(*at + offset, length)));
  };
  const std::chrono::sys_days day = std::chrono::year(part(0, 4)) / part(5, 2) / part(8, 2);
  std::string time(line.substr(*at + 11, 12));
  std::ranges::replace(time, ',', '.');
  const auto seconds = clock_seconds(time.substr(0, time.find_first_not_of("0123456789:.")));
  return seconds ? std::optional(86400.0 * static_cast<double>(day.time_since_epoch().count()) + *seconds) : seconds;
}

}  // namespace

std::optional<double> clock_seconds(std::string_view text) {
  if (!contains(text, ":")) return {};
  double seconds = 0;
  for (const std::string& part : split(text, ":")) {
    const std::optional<double> value = as_number(part);
    if (!value) return {};
    seconds = 60 * seconds + *value;
  }
  return seconds;
}

std::optional<size_t> place_of_date(std::string_view line) {
  constexpr std::string_view kShape = "20##-##-##";
  const auto fits = [](char wanted, char letter) {
    return wanted == '#' ? letter >= '0' && letter <= '9' : wanted == letter;
  };
  for (size_t at = line.find("20"); at != std::string_view::npos; at = line.find("20", at + 1)) {
    if (std::ranges::equal(kShape, line.substr(at, kShape.size()), fits)) return at;
  }
  return {};
}

void SpeedLines::add(Kind kind, std::optional<double> step, std::optional<double> value) {
  auto& readings = readings_.at(kind);
  if (value > 0) readings[step.value_or(static_cast<double>(readings.size()))] = *value;
}

void SpeedLines::take(std::string_view line) {
  if (contains(line, "elapsed time per iteration")) {
    // While the batch ramps up, steps are shorter than they will be.
    const auto batch = number_after(line, "global batch size");
    if (batch && batch != batch_) readings_[kStepTime].clear();
    if (batch) batch_ = batch;
    const auto milliseconds = number_after(line, "per iteration (ms)");
    add(kStepTime, number_after(line, "iteration "),
        milliseconds ? *milliseconds / 1e3 : number_after(line, "per iteration (s)"));
  }
  for (const char* marker : {"train_step_timing in s", "\"train_step_time\""})
    add(kStepTime, {}, number_after(line, marker));
  add(kEngineTime, number_after(line, "steps:"), number_after(line, "iter time (s)"));
  for (const char* marker : {" tps:", " wps:"})
    add(kTokenRate, number_after(line, "step:"), number_after(line, marker));
  if (contains(line, "SamplesPerSec")) {
    const auto step = number_after(line, "global_step");
    add(kSampleRate, step, number_after(line, contains(line, "CurrSamples") ? "CurrSamplesPerSec" : "SamplesPerSec"));
    if (const auto time = time_stamp(line); step && time) clock_[*step] = *time;
  }
  // LLaMA-Factory's trainer_log.jsonl.
  if (const auto step = number_after(line, "\"current_steps\"")) {
    const std::string_view rest = after(after(line, "\"elapsed_time\""), "\"");
    if (const auto time = clock_seconds(rest.substr(0, rest.find('"')))) bars_[0].emplace(*step, *time);
  }
  const auto note = [&](std::optional<double>& fact, const char* marker) {
    if (const auto value = number_after(line, marker); value > 0) fact = value;
  };
  note(runtime_s_, "train_runtime'");
  note(steps_per_s_, "train_steps_per_second");
  note(total_steps_, "Total optimization steps");
  if (contains(line, "%|")) take_progress_bar(line);
}

// " 12%|##  | 12/100 [00:30<03:40,  2.50s/it]". Bars for loading and mapping have a title, and Trainer's has none.
void SpeedLines::take_progress_bar(std::string_view line) {
  const std::string_view title = trimmed(line.substr(0, line.find("%|")), " 0123456789");
  const Words words = split(after(after(line, "%|"), "|"), " /[<,]");
  if ((title.ends_with(':') && !title.ends_with("]:")) || words.size() < 6) return;
  const auto step = as_number(words[0]);
  const auto total = as_number(words[1]);
  const auto time = clock_seconds(words[2]);
  if (!step || !total || !time || *step < 1 || !bars_[*total].emplace(*step, *time).second) return;
  const double rate = as_number(trimmed(words[4], "its")).value_or(0);
  if (rate > 0) bar_step_times_[*total].push_back(words[5] == "it" ? rate : 1 / rate);
}

bool SpeedLines::has_steps() const {
  return steps_per_s_ || std::ranges::any_of(readings_, [](const auto& readings) { return !readings.empty(); });
}

Speed SpeedLines::speed() const {
  Speed speed;
  const auto offer = [&](std::optional<double>& figure, std::vector<double> values) {
    if (!figure) figure = steady_median(std::move(values), speed.readings);
  };
  offer(speed.samples_per_s, values_of(readings_[kSampleRate]));
  offer(speed.tokens_per_s_per_gpu, values_of(readings_[kTokenRate]));
  offer(speed.step_s, values_of(readings_[kStepTime]));
  offer(speed.step_s, values_of(readings_[kEngineTime]));
  offer(speed.step_s, step_times(clock_, 0.1));
  // Evaluations have bars too, but none lasts as long.
  auto bar = std::ranges::max_element(bars_, {}, [](const auto& one) { return one.second.rbegin()->second; });
  if (total_steps_ && bars_.contains(*total_steps_)) bar = bars_.find(*total_steps_);
  if (bar != bars_.end() && !speed.tokens_per_s_per_gpu) {
    constexpr double kLeastSpan = 30;
    if (bar_step_times_.contains(bar->first)) offer(speed.step_s, bar_step_times_.at(bar->first));
    offer(speed.step_s, step_times(bar->second, kLeastSpan));
  }
  if (speed.step_s || !steps_per_s_) return speed;
  // The rate has only three decimals.
  const double steps = total_steps_.value_or(std::round(runtime_s_.value_or(0) * *steps_per_s_));
  return {
      .step_s = runtime_s_ && steps > 0 ? *runtime_s_ / steps : 1 / *steps_per_s_, .readings = 1, .is_whole_run = true};
}

}  // namespace gradwire::jobs
