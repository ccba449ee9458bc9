#include "studies/explain_evidence.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <nlohmann/json.hpp>

#include "io/files.h"
#include "io/import/traces.h"
#include "scenario/simulate.h"
#include "studies/measurements/evidence.h"

namespace gradwire {
namespace {

using JobSuspect = Explanation::Suspect;

// Judgements: a cause is ruled out below the first share of what it would need, and is the only one above the second.
constexpr double kTooLittleToBlame = 0.3;
constexpr double kEnoughToBlame = 0.7;

void rule_out(Explanation& explanation, Explanation::Test test, const std::function<bool(JobSuspect)>& is_cleared) {
  for (Explanation::Cause& cause : explanation.causes) {
    if (!cause.ruled_out_by && is_cleared(cause.suspect)) cause.ruled_out_by = test;
  }
}

// How many times as long as it should the slowest test took at its largest size.
struct NetworkFinding {
  double factor = 0;
  bool covers_job = false;
};

NetworkFinding test_network(const JobSources& sources, const Json& scenario, const Explanation& explanation) {
  constexpr double kLargeBytes = 64 << 20;
  Json cluster = scenario["cluster"];
  if (!cluster.contains("groups")) cluster.erase("nodes");
  Fields request(Json{{"logs", sources.network_logs}, {"cluster", cluster}}, "");
  const int gpus = explanation.predicted.scenario.training().run.gpus;
  const int job_nodes = explanation.predicted.cluster->node_of(gpus - 1) + 1;
  NetworkFinding finding;
  for (const MeasuredRun& run : read_evidence(request).runs) {
    const auto largest = std::ranges::max_element(run.measured.sizes) - run.measured.sizes.begin();
    if (run.measured.sizes[largest] < kLargeBytes || (run.shape.nodes > 1) != (job_nodes > 1)) continue;
    finding.factor = std::max(finding.factor, run.measured.times[largest] / predict(run.measured).times[largest]);
    finding.covers_job = finding.covers_job || run.shape.ranks >= gpus;
  }
  return finding;
}

void narrow_by_network(const JobSources& sources, const Json& scenario, Explanation& explanation) {
  constexpr double kHealthyFactor = 1.15;
  const auto network = std::ranges::find(explanation.causes, JobSuspect::kNetwork, &Explanation::Cause::suspect);
  if (network == explanation.causes.end()) return;
  const NetworkFinding finding = test_network(sources, scenario, explanation);
  const auto note = [&](Warning::Code code, std::string text) {
    explanation.warnings.push_back({code, std::move(text)});
  };
  if (finding.factor == 0)
    return note(Warning::Code::kNoEffect,
                "the network's tests rule nothing out; they need 64 MiB or more, over the links that the job uses");
  const double share = (finding.factor - 1) / (network->faults.front().factor - 1);
  if (finding.factor > kHealthyFactor) {
    note(Warning::Code::kFinding,
         fmt::format("the network's test takes {:.1f} times as long as it should; `gradwire diagnose` says why",
                     finding.factor));
    if (share > kEnoughToBlame)
      return rule_out(explanation, Explanation::Test::kNcclTests,
                      [](JobSuspect suspect) { return suspect != JobSuspect::kNetwork; });
  }
  if (share >= kTooLittleToBlame) return;
  if (!finding.covers_job)
    return note(
        Warning::Code::kIncomplete,
        "the network's test is fast enough, but left out some of the job's GPUs, whose links may be the slow ones");
  network->ruled_out_by = Explanation::Test::kNcclTests;
}

// Seconds of a step.
struct StepParts {
  double kernels = 0;
  double host = 0;
  double waiting = 0;  // For transfers, and in them for other ranks.
};

StepParts predicted_parts(const TrainingResult& training) {
  using enum TimeShare::Cause;
  StepParts parts;
  for (const auto& [cause, time] : training.breakdown) {
    const bool is_kernel = cause == kCompute || cause == kOverlapSlowdown || cause == kOptimizer;
    (is_kernel ? parts.kernels : (cause == kHost ? parts.host : parts.waiting)) += in_seconds(time);
  }
  return parts;
}

StepParts traced_parts(const std::string& path, const Scenario& job) {
  std::ifstream file = open_file(path);
  const auto traces = std::make_shared<const std::vector<RankTrace>>(1, read_trace(file, path, 0));
  Scenario replay = job.editable();
  replay.workload =
      TraceWorkload{.traces = traces, .gpus = 1, .steps = traces->front().steps, .keeps_recorded_times = true};
  const TraceResult trace = simulate(replay, {.network_cost = false}).trace();
  const auto part = [&](TracePart which) { return trace.breakdown.at(static_cast<size_t>(which)).time_s; };
  const double waiting = part(TracePart::kCommunication) + part(TracePart::kGradientCommunication);
  return {part(TracePart::kCompute),
          std::max(trace.step_s, trace.recorded_step_s.value_or(0)) - part(TracePart::kCompute) - waiting, waiting};
}

void narrow_by_trace(const std::string& path, Explanation& explanation) {
  constexpr double kMostMismatch = 1.3;
  const StepParts predicted = predicted_parts(explanation.predicted.training());
  const StepParts traced = traced_parts(path, explanation.predicted.scenario);
  const double measured = *explanation.measured_step_s;
  const double traced_step = traced.kernels + traced.host + traced.waiting;
  if (traced_step > kMostMismatch * measured || traced_step < measured / kMostMismatch) {
    explanation.warnings.push_back(
        {Warning::Code::kNoEffect,
         fmt::format("{}: its step of {:.3g} s is not the log's, so it rules nothing out", path, traced_step)});
    return;
  }
  const double least = kTooLittleToBlame * (measured - explanation.predicted.training().step_s);
  const bool has_slow_kernels = traced.kernels - predicted.kernels > least;
  const bool waits = traced.waiting - predicted.waiting > least;
  // A straggler's own trace shows slow kernels, and any other rank's shows waiting.
  const std::array is_open{has_slow_kernels, traced.host - predicted.host > least, waits, has_slow_kernels || waits};
  rule_out(explanation, Explanation::Test::kProfile,
           [&](JobSuspect suspect) { return !is_open.at(static_cast<size_t>(suspect)); });
}

}  // namespace

void narrow_causes(const JobSources& sources, const Json& scenario, Explanation& explanation) {
  if (explanation.causes.empty()) return;
  if (!sources.network_logs.empty()) narrow_by_network(sources, scenario, explanation);
  if (!sources.traces.empty()) narrow_by_trace(sources.traces.front(), explanation);
  if (sources.traces.size() > 1)
    explanation.warnings.push_back({Warning::Code::kNoEffect, "only the first trace is read"});
  if (std::ranges::all_of(explanation.causes,
                          [](const Explanation::Cause& cause) { return cause.ruled_out_by.has_value(); })) {
    explanation.warnings.push_back(
        {Warning::Code::kFinding,
         "the tests speak against each cause alone, so several may add up, and all stay open"});
    for (Explanation::Cause& cause : explanation.causes) cause.ruled_out_by.reset();
  }
  std::ranges::stable_partition(explanation.causes,
                                [](const Explanation::Cause& cause) { return !cause.ruled_out_by; });
}

}  // namespace gradwire
