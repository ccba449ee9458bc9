#include "report/explanation.h"

#include <fmt/format.h>

#include <array>
#include <nlohmann/json.hpp>

#include "io/names.h"
#include "io/result_writer.h"
#include "io/scenario_reader.h"
#include "report/table.h"
#include "report/wording.h"

namespace gradwire {
namespace {

template <class Enum, size_t Count>
const char* entry_for(Enum value, const std::array<const char*, Count>& entries) {
  return entries.at(static_cast<size_t>(value));
}

const char* suspect_name(Explanation::Suspect suspect) {
  return entry_for(suspect, std::array{"kernels", "host", "network", "straggler"});
}
const char* test_name(Explanation::Test test) { return entry_for(test, std::array{"nccl-tests", "profile"}); }

const char* how_to_run(Explanation::Test test) {
  return entry_for(
      test, std::array{"run all_reduce_perf -b 1G -e 1G on all of the job's GPUs, and add its output to these files",
                       "record two steps of one rank with torch.profiler, and add the trace to these files"});
}

const char* telltale_of(Explanation::Suspect suspect) {
  return entry_for(
      suspect,
      std::array{"in a profile, every rank's kernels are slow; check clocks and power caps with nvidia-smi",
                 "in a profile, the GPU idles between kernels; a run on mock data tells the loader from Python",
                 "all_reduce_perf on the job's nodes is slow too",
                 "one GPU's kernels are slow while the others wait in NCCL; time one GEMM on each GPU"});
}

std::string fault_text(const Explanation::Fault& fault, const Explanation& explanation) {
  const double percent = 100 / fault.factor;
  switch (fault.part) {
    case Slowdown::kKernels: return fmt::format("all kernels at {:.0f}% of their speed", percent);
    case Slowdown::kLaunches: return fmt::format("{:.1f} times as long to launch each kernel", fault.factor);
    case Slowdown::kNetwork: return fmt::format("links at {:.0f}% of their rate", percent);
    case Slowdown::kStraggler: return fmt::format("one GPU at {:.0f}% of its speed", percent);
    case Slowdown::kStalls: break;
  }
  return fmt::format("a stall of {} in each step",
                     seconds_text(*explanation.measured_step_s - explanation.predicted.training().step_s));
}

Json pace_json(double step_s, const TrainingResult& predicted) {
  const double speed = predicted.step_s / step_s;
  return {{"step_s", step_s}, {"tokens_per_s", predicted.tokens_per_s * speed}, {"mfu", predicted.mfu * speed}};
}

Json job_cause_json(const Explanation::Cause& cause, const Explanation& explanation) {
  Json json{{"cause", suspect_name(cause.suspect)}, {"would_be", Json::array()}, {"test", telltale_of(cause.suspect)}};
  for (const Explanation::Fault& fault : cause.faults) {
    Json& entry = json["would_be"].emplace_back(
        Json{{"text", fault_text(fault, explanation)}, {"part", spelling(fault.part)}, {"factor", fault.factor}});
    if (fault.forecast_step_s) entry["forecast_step_s"] = *fault.forecast_step_s;
  }
  if (cause.ruled_out_by) json["by"] = test_name(*cause.ruled_out_by);
  return json;
}

Json job_change_json(const Explanation::Change& change) {
  Json json{{"summary", change.summary},
            {"settings", change.settings},
            {"step_s", change.step_s},
            {"step_range_s", to_json(change.step_range_s)},
            {"memory_bytes", std::round(change.memory_bytes)},
            {"saved_share", change.saved_share}};
  if (change.saved_usd_per_billion_tokens) json["saved_usd_per_billion_tokens"] = *change.saved_usd_per_billion_tokens;
  if (change.saved_usd) json["saved_usd"] = *change.saved_usd;
  return json;
}

std::string span_text(const Range& range) { return seconds_text(range.low) + " to " + seconds_text(range.high); }

std::string understood_text(const Explanation& explanation) {
  const Scenario& scenario = explanation.predicted.scenario;
  const TrainingRun& run = scenario.training().run;
  const TrainingResult& predicted = explanation.predicted.training();
  std::string breakdown;
  for (const auto& [cause, time] : predicted.breakdown) {
    const double percent = 100 * in_seconds(time) / predicted.step_s;
    if (percent >= 2)
      breakdown += fmt::format("{}{} {:.0f}%", breakdown.empty() ? "" : ", ", spaced(name_of(cause)), percent);
  }
  std::vector<Row> rows{
      {"Job",
       fmt::format("{}: {} parameters in {} layers, {}, on {} GPUs", jobs::title_of(explanation.dialect),
                   count_text(parameter_count(run.model)), layer_count(run.model), spelling(run.precision), run.gpus)},
      {"Cluster", cluster_text(scenario.cluster.spec)},
      {"Layout", layout_text(run.layout, run.dp())},
      {"Batch", fmt::format("{} sequences of {} tokens", run.global_batch, run.seq_len)},
      {"Memory", fmt::format("{} of {}", bytes_text(predicted.memory.total()), bytes_text(predicted.memory.capacity))},
      {"Predicted", fmt::format("{} a step, MFU {:.1f}% (80% interval: {})", seconds_text(predicted.step_s),
                                100 * predicted.mfu, span_text(predicted.step_range_s))},
      {"", breakdown}};
  if (const auto measured = explanation.measured_step_s) {
    rows.push_back({"Measured", fmt::format("{} a step, MFU {:.1f}% ({})", seconds_text(*measured),
                                            100 * predicted.mfu * predicted.step_s / *measured,
                                            explanation.readings == 1
                                                ? "one reading"
                                                : fmt::format("the median of {} readings", explanation.readings))});
  }
  return aligned(rows, "ll");
}

std::string verdict_sentence(const Explanation& explanation) {
  using enum Explanation::Pace;
  if (explanation.pace == kUnmeasured) return "Add the job's log to compare its step with this.\n";
  if (explanation.pace == kAsPredicted) return "It runs as predicted, so only other settings will make it faster.\n";
  const double ratio = *explanation.measured_step_s / explanation.predicted.training().step_s;
  if (explanation.pace == kFaster)
    return fmt::format(
        "It takes {:.0f}% less time than predicted. Check the job and the cluster above; the figures below are scaled "
        "to it.\n",
        100 * (1 - ratio));
  return fmt::format("It takes {:.0f}% longer than predicted, which is {} the simulator's usual error.\n",
                     100 * (ratio - 1), explanation.pace == kSlower ? "beyond" : "within");
}

std::string job_causes_text(const Explanation& explanation) {
  std::string text;
  for (const Explanation::Cause& cause : explanation.causes) {
    std::vector<std::string> faults;
    faults.reserve(cause.faults.size());
    for (const Explanation::Fault& fault : cause.faults) faults.push_back(fault_text(fault, explanation));
    text += cause.ruled_out_by
                ? fmt::format("  {:<10} ruled out by the {}\n", suspect_name(cause.suspect),
                              *cause.ruled_out_by == Explanation::Test::kProfile ? "profile" : "network's test")
                : fmt::format("  {:<10} {}\n  {:<10} Sign: {}\n", suspect_name(cause.suspect),
                              fmt::join(faults, ", or "), "", telltale_of(cause.suspect));
  }
  if (explanation.next_test) text += fmt::format("To tell them apart, {}.\n", how_to_run(*explanation.next_test));
  return text.empty() ? "" : "Each of these alone would explain that:\n" + text;
}

std::string job_changes_text(const Explanation& explanation) {
  if (explanation.changes.empty())
    return "No single change that fits was found to save time; `gradwire plan` searches whole layouts.\n";
  std::string text = "Changes that fit, each by itself; their savings do not add:\n";
  int number = 0;
  for (const Explanation::Change& change : explanation.changes) {
    const std::string step = seconds_text(change.step_range_s.low) == seconds_text(change.step_range_s.high)
                                 ? seconds_text(change.step_s)
                                 : span_text(change.step_range_s);
    text += fmt::format("  {}. {}: {} a step, saves {:.1f}%", ++number, change.summary, step, 100 * change.saved_share);
    if (change.saved_usd_per_billion_tokens)
      text += fmt::format(", {} a billion tokens", dollars_text(*change.saved_usd_per_billion_tokens));
    if (change.saved_usd) text += fmt::format(", {} in all", dollars_text(*change.saved_usd));
    text += fmt::format("\n     {}\n", fmt::join(change.settings, "; "));
  }
  return text + (explanation.predicted.training().prices ? "" : "Give --price to see these in dollars.\n");
}

std::string forecast_text(const Explanation& explanation) {
  if (!explanation.forecast) return "";
  const Explanation::Forecast& forecast = *explanation.forecast;
  std::string text = fmt::format("\nOn {} GPUs, with this layout and a batch of {}: {} a step{}\n", forecast.gpus,
                                 forecast.global_batch, span_text(forecast.step_range_s),
                                 forecast.fits ? "" : ", but it would not fit");
  std::vector<Row> rows;
  for (const Explanation::Cause& cause : explanation.causes) {
    for (const Explanation::Fault& fault : cause.faults) {
      if (fault.forecast_step_s)
        rows.push_back({"  with " + fault_text(fault, explanation), seconds_text(*fault.forecast_step_s)});
    }
  }
  return rows.empty() ? text : text + aligned(rows, "lr");
}

}  // namespace

Json to_json(const Explanation& explanation) {
  const TrainingResult& predicted = explanation.predicted.training();
  Json json{{"framework", jobs::title_of(explanation.dialect)},
            {"scenario", resolved_json(explanation.predicted.scenario)},
            {"measured", Json::object()},
            {"predicted", to_json(explanation.predicted)["training"]},
            {"verdict", entry_for(explanation.pace,
                                  std::array{"unmeasured", "faster", "as-predicted", "slower-within-error", "slower"})},
            {"causes", Json::array()},
            {"ruled_out", Json::array()},
            {"changes", Json::array()}};
  if (explanation.measured_step_s) {
    json["measured"] = pace_json(*explanation.measured_step_s, predicted);
    json["measured"]["readings"] = explanation.readings;
  }
  for (const Explanation::Cause& cause : explanation.causes)
    json[cause.ruled_out_by ? "ruled_out" : "causes"].push_back(job_cause_json(cause, explanation));
  for (const Explanation::Change& change : explanation.changes) json["changes"].push_back(job_change_json(change));
  if (explanation.next_test) json["next_test"] = how_to_run(*explanation.next_test);
  if (const auto& forecast = explanation.forecast) {
    json["forecast"] = {{"gpus", forecast->gpus},
                        {"global_batch", forecast->global_batch},
                        {"step_s", forecast->step_s},
                        {"step_range_s", to_json(forecast->step_range_s)},
                        {"fits", forecast->fits}};
  }
  json["warnings"] = to_json(explanation.warnings);
  return json;
}

std::string to_text(const Explanation& explanation) {
  return understood_text(explanation) + '\n' + verdict_sentence(explanation) + job_causes_text(explanation) + '\n' +
         job_changes_text(explanation) + forecast_text(explanation);
}

}  // namespace gradwire
