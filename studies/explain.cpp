#include "studies/explain.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>

#include "io/import/jobs/edits.h"
#include "io/scenario_reader.h"
#include "scenario/simulate.h"
#include "studies/explain_evidence.h"

namespace gradwire {
namespace {

// A step within this factor of the prediction needs no cause.
constexpr double kAgreement = 1.05;
constexpr double kLeastSaving = 0.005;
constexpr size_t kMostChanges = 6;

// Those of the cluster's explanations only widen an interval, which these runs do not use.
Result simulate_step(const Json& written) {
  Scenario scenario = read_scenario(written);
  scenario.cluster.alternatives.clear();
  return simulate(scenario, {.network_cost = false});
}

// Predicts variants of a job, given what was measured of it.
class JobModel {
 public:
  explicit JobModel(const Explanation& explanation)
      : explanation_(explanation), own_(explanation.predicted.scenario.cluster.constants) {
    for (const auto& [name, constant] : own_.table()) {
      if (constant.was_read) read_.emplace(name);
    }
  }

  double step_with(Slowdown part, double factor, Json scenario) const {
    Json& cluster = scenario["cluster"];
    for (const auto& [name, value] : slowed_constants(part, factor, own_, read_)) cluster["constants"][name] = value;
    if (part == Slowdown::kStraggler)
      cluster["faults"].push_back(
          {{"kind", "slow-gpu"}, {"rank", scenario["training"]["gpus"].get<int>() / 2}, {"factor", 1 / factor}});
    return simulate_step(scenario).training().step_s;
  }

  std::vector<Explanation::Fault> open_faults() const {
    std::vector<Explanation::Fault> faults;
    for (const Explanation::Cause& cause : explanation_.causes) {
      if (!cause.ruled_out_by) faults.insert(faults.end(), cause.faults.begin(), cause.faults.end());
    }
    return faults;
  }

  // Under each open fault. With none, the prediction is scaled as the measured step was.
  std::vector<double> steps_of(const Json& scenario, double healthy_step_s, const Workers& workers) const {
    const std::vector<Explanation::Fault> faults = open_faults();
    const double predicted = explanation_.predicted.training().step_s;
    if (faults.empty()) return {healthy_step_s * explanation_.measured_step_s.value_or(predicted) / predicted};
    std::vector<double> steps(faults.size());
    parallel_for(
        faults.size(), [&](size_t i) { steps[i] = step_with(faults[i].part, faults[i].factor, scenario); }, workers);
    return steps;
  }

 private:
  const Explanation& explanation_;
  const Constants& own_;
  std::set<std::string> read_;
};

// Halfway between the ends, as a ratio.
double middle_of(const Range& range) { return std::sqrt(range.low * range.high); }
Range span_of(const std::vector<double>& values) { return {std::ranges::min(values), std::ranges::max(values)}; }

Explanation::Pace pace_of(std::optional<double> measured, const TrainingResult& predicted) {
  using enum Explanation::Pace;
  if (!measured) return kUnmeasured;
  if (*measured < predicted.step_s / kAgreement) return kFaster;
  if (*measured <= predicted.step_s * kAgreement) return kAsPredicted;
  return *measured <= predicted.step_range_s.high ? kSlowerWithinError : kSlower;
}

void add_causes(const Json& scenario, const JobModel& model, const Workers& workers, Explanation& explanation) {
  using enum Explanation::Suspect;
  constexpr std::array kSuspects{kKernels, kHost, kHost, kNetwork, kStraggler};  // By Slowdown.
  const double measured = *explanation.measured_step_s;
  const size_t count = explanation.predicted.scenario.training().run.gpus > 1 ? kSuspects.size()
                                                                              : static_cast<size_t>(Slowdown::kNetwork);
  std::vector<std::optional<double>> factors(count);
  parallel_for(
      count,
      [&](size_t i) {
        const auto part = static_cast<Slowdown>(i);
        factors[i] = factor_that_explains(part, explanation.predicted.training().step_s / measured, [&](double factor) {
          return model.step_with(part, factor, scenario) / measured;
        });
      },
      workers);
  for (size_t i = 0; i < count; ++i) {
    if (!factors[i]) continue;
    if (explanation.causes.empty() || explanation.causes.back().suspect != kSuspects.at(i))
      explanation.causes.push_back({kSuspects.at(i)});
    explanation.causes.back().faults.push_back({static_cast<Slowdown>(i), *factors[i]});
  }
}

// A profile sorts the time into kernels, idling and waiting, but cannot tell who is waited for.
std::optional<Explanation::Test> telling_test(const Explanation& explanation, const JobSources& sources) {
  std::vector<Explanation::Suspect> open;
  for (const Explanation::Cause& cause : explanation.causes) {
    if (!cause.ruled_out_by) open.push_back(cause.suspect);
  }
  if (open.size() < 2) return {};
  const bool is_network_open = std::ranges::count(open, Explanation::Suspect::kNetwork) > 0;
  return is_network_open && (open.size() == 2 || !sources.traces.empty()) ? Explanation::Test::kNcclTests
                                                                          : Explanation::Test::kProfile;
}

std::optional<Explanation::Change> try_edit(const jobs::JobFiles& files, const jobs::JobEdit& edit,
                                            const JobModel& model, const Explanation& explanation) {
  const TrainingResult& now = explanation.predicted.training();
  const TrainingRun& run = explanation.predicted.scenario.training().run;
  try {
    // The files are read again with the edit, so that its figures are those of what is printed.
    const Json scenario = *jobs::import_job(jobs::edited(files, edit)).scenario;
    const Result result = simulate_step(scenario);
    const TrainingRun& changed = result.scenario.training().run;
    if (!result.training().memory.fits() || changed.gpus != run.gpus || changed.global_batch != run.global_batch)
      return {};
    if (result.training().step_s == now.step_s) return {};
    const Range steps = span_of(model.steps_of(scenario, result.training().step_s, {.threads = 1}));
    const double before = explanation.measured_step_s.value_or(now.step_s);
    Explanation::Change change{edit.summary, jobs::written_form(files, edit), middle_of(steps), steps,
                               result.training().memory.total()};
    change.saved_share = 1 - change.step_s / before;
    if (!now.prices) return change;
    const double saved_in_step = (before - change.step_s) / 3600 * now.prices->chosen.dollars;
    const double step_tokens = 1.0 * run.global_batch * run.seq_len;
    change.saved_usd_per_billion_tokens = saved_in_step / step_tokens * 1e9;
    if (const auto tokens = explanation.predicted.scenario.training().terms.tokens)
      change.saved_usd = saved_in_step / step_tokens * *tokens;
    return change;
  } catch (const InputError&) {
    return {};  // The job cannot be laid out so.
  }
}

void add_changes(const jobs::JobFiles& files, const JobModel& model, const Workers& workers, Explanation& explanation) {
  const std::vector<jobs::JobEdit> edits = jobs::edits_of(files, explanation.predicted.scenario.training().run);
  std::vector<std::optional<Explanation::Change>> tried(edits.size());
  parallel_for(
      edits.size(), [&](size_t i) { tried[i] = try_edit(files, edits[i], model, explanation); }, workers);
  std::vector<Explanation::Change>& changes = explanation.changes;
  for (auto& change : tried) {
    if (change && change->saved_share > kLeastSaving) changes.push_back(std::move(*change));
  }
  std::ranges::stable_sort(changes, {}, &Explanation::Change::step_s);
  changes.resize(std::min(changes.size(), kMostChanges));
}

Json resized(Json scenario, const TrainingRun& run, int64_t gpus, bool batch_grows) {
  const int64_t dp = std::max<int64_t>(1, gpus / (run.gpus / run.dp()));
  const int64_t round = dp * run.layout.micro_batch;
  scenario["training"]["gpus"] = gpus;
  scenario["training"]["global_batch"] =
      batch_grows ? run.micro_batches() * round : ceil_div(run.global_batch, round) * round;
  // A preset's size is no limit, but a size that the user gave is the job's own.
  if (!scenario["cluster"].contains("groups")) scenario["cluster"]["nodes"] = nullptr;
  return scenario;
}

void add_forecast(const Json& scenario, const JobModel& model, const Workers& workers, Explanation& explanation) {
  const Result result = simulate(read_scenario(scenario), {.network_cost = false});
  const TrainingResult& healthy = result.training();
  const TrainingRun& run = result.scenario.training().run;
  const std::vector<double> steps = model.steps_of(scenario, healthy.step_s, workers);
  auto step = steps.begin();
  for (Explanation::Cause& cause : explanation.causes) {
    for (Explanation::Fault& fault : cause.faults) {
      if (!cause.ruled_out_by) fault.forecast_step_s = *step++;
    }
  }
  // A measured step removes the part of the model's error that both sizes share, which is judged to be half.
  const double power = explanation.measured_step_s ? 0.5 : 1;
  const Range span = span_of(steps);
  explanation.forecast = {run.gpus,
                          run.global_batch,
                          middle_of(span),
                          {span.low * std::pow(healthy.step_range_s.low / healthy.step_s, power),
                           span.high * std::pow(healthy.step_range_s.high / healthy.step_s, power)},
                          healthy.memory.fits()};
}

}  // namespace

ExplanationRequest read_explanation_request(const Json& written) {
  Fields fields(written, "");
  const auto texts = [&](const char* key) {
    Fields& list = fields.list(key);
    Names values;
    for (const std::string& index : list.keys()) values.push_back(list.text(index));
    return values;
  };
  const Names files = texts("files");
  const Names variables = texts("variables");
  const Json given = fields.has("scenario") ? fields.raw("scenario") : Json::object();
  if (!given.is_object()) fields.fail("scenario", "give an object of scenario keys");
  std::optional<int64_t> forecast_gpus;
  if (fields.has("forecast_gpus")) forecast_gpus = fields.integer("forecast_gpus", {1, kMostGpus});
  fields.finish();
  return {read_job_sources(files, variables, given), forecast_gpus};
}

Explanation explain(const ExplanationRequest& request, const Workers& workers) {
  const jobs::JobFiles& files = request.sources.job;
  const jobs::ImportedJob job = jobs::import_job(files);
  const Json& scenario = *job.scenario;
  Explanation explanation{.dialect = files.dialect,
                          .predicted = simulate(read_scenario(scenario), {.network_cost = false}),
                          .measured_step_s = job.step_s,
                          .readings = files.speed.readings,
                          .warnings = job.warnings};
  append(explanation.warnings, explanation.predicted.warnings);
  explanation.pace = pace_of(job.step_s, explanation.predicted.training());
  const JobModel model(explanation);
  if (explanation.pace > Explanation::Pace::kAsPredicted) add_causes(scenario, model, workers, explanation);
  narrow_causes(request.sources, scenario, explanation);
  explanation.next_test = telling_test(explanation, request.sources);
  add_changes(files, model, workers, explanation);

  const TrainingRun& run = explanation.predicted.scenario.training().run;
  const int64_t gpus = request.forecast_gpus.value_or(int64_t{4} * run.gpus);
  try {
    add_forecast(resized(scenario, run, gpus, job.batch_grows), model, workers, explanation);
  } catch (const InputError& error) {
    if (request.forecast_gpus) throw error.within(fmt::format("the forecast for {} GPUs", gpus));
    explanation.warnings.push_back(
        {Warning::Code::kIncomplete, fmt::format("there is no forecast for {} GPUs: {}", gpus, error.what())});
  }
  return explanation;
}

}  // namespace gradwire
