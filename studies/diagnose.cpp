#include "studies/diagnose.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "sim/error.h"

namespace gradwire {
namespace {

// The run as it should have gone: without the settings in its log that turn hardware off. Of the two timings of each
// size it takes the faster, since the first often includes setting connections up.
MeasuredRun as_intended(MeasuredRun run, const Evidence& evidence) {
  Json scenario = *run.measured.scenario;
  Json& env = scenario["nccl"]["env"];
  if (env.is_null()) env = Json::object();
  const Json given = evidence.scenario->value("nccl", Json::object()).value("env", Json::object());
  for (const char* name : {"NCCL_IB_DISABLE", "NCCL_NET", "NCCL_P2P_DISABLE", "NCCL_NET_GDR_LEVEL", "NCCL_IB_HCA"}) {
    if (env.is_object() && !given.contains(name)) env.erase(name);
  }
  if (env.is_object() && !env.contains("NCCL_NET_GDR_LEVEL") && needs_gpu_direct_setting(evidence.spec))
    env["NCCL_NET_GDR_LEVEL"] = "SYS";
  run.measured.scenario = std::make_shared<Json>(std::move(scenario));
  std::ranges::transform(run.log.rows, run.measured.times.begin(), &LogRow::fastest_seconds);
  return run;
}

// A run that cannot be simulated is passed over, unless none can.
std::vector<Verdict> judge_all(const DiagnosisRequest& request, const Workers& workers, Warnings& warnings) {
  const std::vector<MeasuredRun>& runs = request.evidence.runs;
  std::vector<Verdict> verdicts(runs.size());
  std::vector<std::optional<InputError>> errors(runs.size());
  const auto judge_one = [&](size_t i) {
    try {
      verdicts[i] = judge(as_intended(runs[i], request.evidence), request.tolerance);
    } catch (const InputError& error) {
      errors[i] = error;
    }
  };
  parallel_for(runs.size(), judge_one, workers);
  std::erase_if(verdicts, [](const Verdict& verdict) { return verdict.slowdowns.empty(); });
  for (const std::optional<InputError>& error : errors) {
    if (error && verdicts.empty()) throw InputError(*error);
    if (error) warnings.push_back(passed_over(*error));
  }
  return verdicts;
}

bool share_hosts(const MeasuredRun& one, const MeasuredRun& other) {
  return std::ranges::is_permutation(one.hosts, other.hosts) && one.shape.nodes == other.shape.nodes;
}

// Repeats of one run become one, with the median time of each size, so that the noisiest does not speak for all. Good
// repeats of a slow run are left out: the fault was not there then.
std::vector<MeasuredRun> with_repeats_merged(const std::vector<const Verdict*>& verdicts) {
  std::map<std::string, std::vector<const Verdict*>> by_scenario;
  for (const Verdict* verdict : verdicts) by_scenario[verdict->run.measured.scenario->dump()].push_back(verdict);
  std::vector<MeasuredRun> merged;
  for (auto& [scenario, repeats] : by_scenario) {
    if (std::ranges::any_of(repeats, &Verdict::is_slow))
      std::erase_if(repeats, [](const Verdict* verdict) { return !verdict->is_slow; });
    std::map<double, std::vector<double>> times;
    for (const Verdict* verdict : repeats) {
      const Case& measured = verdict->run.measured;
      for (size_t i = 0; i < measured.sizes.size(); ++i) times[measured.sizes[i]].push_back(measured.times[i]);
    }
    Case& all = merged.emplace_back(repeats.front()->run).measured;
    all.sizes.clear();
    all.times.clear();
    for (const auto& [size, seconds] : times) {
      all.sizes.push_back(size);
      all.times.push_back(median_of(seconds));
    }
  }
  return merged;
}

// One fault must explain the worst run and every other on the same hosts.
void explain_worst_run(const ClusterSpec& spec, const Workers& workers, Diagnosis& diagnosis) {
  const auto badness = [](const Verdict& verdict) { return std::pair(verdict.is_slow, verdict.excess); };
  const MeasuredRun& worst = std::ranges::max_element(diagnosis.verdicts, {}, badness)->run;
  std::vector<const Verdict*> alike;
  std::vector<MeasuredRun> witnesses;
  size_t elsewhere = 0;
  for (const Verdict& verdict : diagnosis.verdicts) {
    if (!share_hosts(verdict.run, worst)) {
      elsewhere += verdict.is_slow ? 1 : 0;
      continue;
    }
    alike.push_back(&verdict);
    if (verdict.is_slow) witnesses.push_back(verdict.run);
    if (&verdict.run != &worst) diagnosis.explained_with.push_back(verdict.run.measured.id);
  }
  diagnosis.explained = worst.measured;
  diagnosis.ranking = rank_causes(with_repeats_merged(alike), clues_in(witnesses, spec), spec, workers);
  if (diagnosis.ranking.was_screened) {
    diagnosis.warnings.push_back(
        {Warning::Code::kApproximated,
         "the faults were screened with closed forms, and only the closest were simulated in full, so a rival "
         "may be missing; --set shortcuts.screen=false simulates them all"});
  }
  if (elsewhere > 0 && diagnosis.suspects.empty()) {
    diagnosis.warnings.push_back(
        {Warning::Code::kIncomplete,
         fmt::format("{} slow run(s) used other hosts than {}, and may have other causes; diagnose them alone",
                     elsewhere, worst.measured.id)});
  }
}

}  // namespace

DiagnosisRequest read_diagnosis_request(const Json& written) {
  Fields fields(written, "");
  std::optional<double> tolerance;
  if (fields.has("tolerance")) tolerance = fields.number("tolerance", {0.1, 1e4}) / 100;
  Evidence evidence = read_evidence(fields);
  fields.finish();
  if (!evidence.cases.empty())
    throw InputError(evidence.cases.front().id +
                     ": only logs of collectives can be diagnosed; calibrate and validate read this");
  return {std::move(evidence), tolerance};
}

Diagnosis diagnose(const DiagnosisRequest& request, const Workers& workers) {
  const Evidence& evidence = request.evidence;
  precondition(!evidence.runs.empty() && evidence.cases.empty(), "a diagnosis is of runs of collectives");
  Diagnosis diagnosis{.warnings = evidence.warnings};
  std::vector<Verdict>& verdicts = diagnosis.verdicts = judge_all(request, workers, diagnosis.warnings);
  diagnosis.suspects = find_suspects(verdicts);
  for (const Verdict& verdict : verdicts) append(diagnosis.warnings, caveats_of(verdict));

  const auto any = [&](auto property) { return std::ranges::any_of(verdicts, property); };
  const bool is_slow = any(&Verdict::is_slow);
  const bool is_broken = any(&Verdict::has_wrong_values) || any(&Verdict::has_failed);
  const bool is_mismatched = any(&Verdict::is_of_other_hardware);
  diagnosis.is_healthy = !is_slow && !is_broken && !is_mismatched;
  diagnosis.is_conclusive = is_slow || is_broken || (any(&Verdict::has_large_sizes) && !is_mismatched);
  if (is_slow) explain_worst_run(evidence.spec, workers, diagnosis);
  return diagnosis;
}

}  // namespace gradwire
