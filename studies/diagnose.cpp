#include "studies/diagnose.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "sim/error.h"
#include "studies/diagnosis/clues.h"

namespace gradwire {
namespace {

// The run as it should have gone: without the settings in its log that turn hardware off. Of the two timings of each
// size it takes the faster, since the first often includes setting connections up.
MeasuredRun as_intended(MeasuredRun run, const Evidence& evidence) {
  Json scenario = *run.measured.scenario;
  Json& env = scenario["nccl"]["env"];
  if (env.is_null()) env = Json::object();
  const Json given = evidence.scenario->value("nccl", Json::object()).value("env", Json::object());
  for (const char* name : {"NCCL_IB_DISABLE", "NCCL_NET", "NCCL_P2P_DISABLE", "NCCL_NET_GDR_LEVEL"}) {
    if (env.is_object() && !given.contains(name)) env.erase(name);
  }
  if (env.is_object() && !env.contains("NCCL_NET_GDR_LEVEL") && needs_gpu_direct_setting(evidence.spec))
    env["NCCL_NET_GDR_LEVEL"] = "SYS";
  run.measured.scenario = std::make_shared<Json>(std::move(scenario));
  std::ranges::transform(run.log.rows, run.measured.times.begin(), &LogRow::fastest_seconds);
  return run;
}

// The worst run, and those of other shapes on the same hosts, which the same fault must explain too.
std::vector<MeasuredRun> runs_to_explain(const std::vector<Verdict>& verdicts) {
  const auto badness = [](const Verdict& verdict) { return std::pair(verdict.is_slow, verdict.excess); };
  std::vector<MeasuredRun> chosen{std::ranges::max_element(verdicts, {}, badness)->run};
  for (const Verdict& verdict : verdicts) {
    const MeasuredRun& run = verdict.run;
    const auto is_alike = [&](const MeasuredRun& other) { return other.shape == run.shape; };
    if (run.hosts == chosen.front().hosts && (!run.hosts.empty() || run.shape.nodes == chosen.front().shape.nodes) &&
        std::ranges::none_of(chosen, is_alike))
      chosen.push_back(run);
  }
  return chosen;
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
  std::vector<Verdict>& verdicts = diagnosis.verdicts;
  verdicts.resize(evidence.runs.size());
  parallel_for(
      verdicts.size(),
      [&](size_t i) { verdicts[i] = judge(as_intended(evidence.runs[i], evidence), request.tolerance); }, workers);
  diagnosis.suspects = find_suspects(verdicts);
  for (const Verdict& verdict : verdicts) append(diagnosis.warnings, caveats_of(verdict));

  const auto any = [&](auto property) { return std::ranges::any_of(verdicts, property); };
  const bool is_slow = any(&Verdict::is_slow);
  const bool is_broken = any(&Verdict::has_wrong_values) || any(&Verdict::has_failed);
  const bool is_mismatched = any(&Verdict::is_of_other_hardware);
  diagnosis.is_healthy = !is_slow && !is_broken && !is_mismatched;
  diagnosis.is_conclusive = is_slow || is_broken || (any(&Verdict::has_large_sizes) && !is_mismatched);
  if (is_slow) {
    const std::vector<MeasuredRun> chosen = runs_to_explain(verdicts);
    diagnosis.explained = chosen.front().measured;
    diagnosis.ranking = rank_causes(chosen, evidence.spec, workers);
  }
  return diagnosis;
}

}  // namespace gradwire
