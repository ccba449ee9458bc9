#include "studies/launch_settings.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "io/names.h"
#include "io/scenario_reader.h"
#include "models/nccl/settings.h"
#include "studies/launch/draft.h"

namespace gradwire {
namespace {

std::optional<LaunchDraft> launch_draft(const LaunchJob& job) {
  if (!is_transformer(job.run.model)) return {};
  switch (job.run.framework) {
    case Framework::kMegatron:
    case Framework::kOther: return megatron_draft(job);
    case Framework::kFsdp:
    case Framework::kTorchtitan: return torchtitan_draft(job);
    case Framework::kDeepspeed:
    case Framework::kMegatronDeepspeed: return deepspeed_draft(job);
    case Framework::kDdp:
    case Framework::kTransformers: break;
  }
  return {};
}

// Whether a key of `training.software` has any part in this run.
bool bears_on_run(std::string_view key, const TrainingRun& run) {
  const auto is_among = [&](std::initializer_list<std::string_view> keys) { return std::ranges::count(keys, key) > 0; };
  if (key.starts_with("fp8_")) return run.precision >= Precision::kFp8;
  if (is_among({"dispatcher", "overlap_experts", "grouped_experts", "fused_permute"}))
    return expert_count(run.model) > 0;
  if (is_among({"overlap_tensor", "saves_gathered_input"})) return run.layout.tp > 1;
  if (is_among({"units_per_layer", "call_jitter"})) return run.shards_parameters();
  if (key == "bucket") return !run.shards_parameters();
  if (key == "overlap_pipeline") return run.layout.pp > 1;
  if (key == "selective_products") return run.layout.recompute == Recompute::kSelective;
  if (key == "recompute_stops_early") return run.layout.recompute == Recompute::kFull;
  // It only chooses the default of `dispatcher`.
  return key != "dispatch_by_node";
}

// Mechanisms that no setting names run as the program has them, which may not be as they were simulated.
void note_unsaid_software(const Scenario& scenario, LaunchDraft& draft) {
  const Json& simulated = resolved_json(scenario)["training"]["software"];
  Json stock = resolved_json(scenario);
  Json& training = stock["training"];
  training["framework"] = spelling(draft.stock);
  training.erase("software_year");
  training["software"] = {{"compile", draft.software_said.contains("compile") && simulated["compile"]}};
  const Scenario usual = read_scenario(stock);
  for (const auto& [key, value] : resolved_json(usual)["training"]["software"].items()) {
    if (value == simulated[key] || draft.software_said.contains(key) || !bears_on_run(key, scenario.training().run))
      continue;
    draft.settings.gaps.push_back(
        {LaunchGap::Kind::kUnsaid, "software." + key,
         fmt::format("simulated as {}, but these settings leave it {}", simulated[key].dump(), value.dump())});
  }
}

void add_launch_environment(const Scenario& scenario, LaunchDraft& draft) {
  std::map<std::string, std::string>& env = draft.settings.env;
  draft.software_said.insert("expandable_segments");
  if (scenario.training().run.software.expandable_segments) env["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True";
  for (const auto& [name, value] : resolved_json(scenario)["nccl"]["env"].items()) {
    if (!value.is_null()) env[nccl::upper_case(name)] = value.is_string() ? value.get<std::string>() : value.dump();
  }
}

}  // namespace

std::optional<LaunchSettings> launch_settings(const Result& result) {
  const Scenario& scenario = result.scenario;
  const TrainingRun& run = scenario.training().run;
  std::vector<int> gpus_of_nodes;
  int oldest = std::numeric_limits<int>::max();
  for (int left = run.gpus; left > 0; left -= gpus_of_nodes.back()) {
    const NodeSpec& node = scenario.cluster.group_of(scenario.nodes[gpus_of_nodes.size()]).node;
    gpus_of_nodes.push_back(std::min(left, node.gpus));
    oldest = std::min(oldest, node.gpu.sm_version);
  }
  std::optional<LaunchDraft> draft =
      launch_draft({run, scenario.training().model_name, result.training().layers_per_chunk, oldest});
  if (!draft) return {};

  draft->settings.command = fmt::format("torchrun --nnodes {} --nproc-per-node {} {}", gpus_of_nodes.size(),
                                        gpus_of_nodes.front(), draft->settings.command);
  draft->unsaid_if(run.independent_sites() > 1, "sync_every", "sites that train apart need an outer optimizer");
  draft->unsaid_if(run.sites() > 1 && run.layout.pp > 1 && run.layout.across_sites == SiteSplit::kData, "across_sites",
                   "number the nodes so that each stage has its share at every site");
  draft->unsaid_if(std::ranges::min(gpus_of_nodes) != std::ranges::max(gpus_of_nodes), "gpus",
                   "the nodes do not all run as many ranks; give each its own --nproc-per-node");
  draft->unsaid_if(run.lora_rank > 0, "lora", "it has no adapters, so these settings train all weights");
  draft->unsaid_if(!result.training().batch_per_replica.empty(), "balance",
                   "faster replicas were given more of the batch, but these settings share it evenly");
  add_launch_environment(scenario, *draft);
  note_unsaid_software(scenario, *draft);
  return std::move(draft->settings);
}

int layout_gap_count(const TrainingWorkload& training, const TrainingRun& run, const std::vector<int>& chunk_layers) {
  // Megatron-LM's flags are only the nearest to hand for an unnamed framework, so its rules do not bind.
  if (run.framework == Framework::kOther) return 0;
  const std::optional<LaunchDraft> draft = launch_draft({run, training.model_name, chunk_layers});
  if (!draft) return 0;
  return static_cast<int>(std::ranges::count_if(
      draft->settings.gaps, [](const LaunchGap& gap) { return gap.kind != LaunchGap::Kind::kUnsaid; }));
}

Warnings caveats_of(const LaunchSettings& settings) {
  Warnings warnings;
  std::vector<std::string> unsaid;
  for (const LaunchGap& gap : settings.gaps) {
    if (gap.kind != LaunchGap::Kind::kRefused) {
      unsaid.push_back(gap.key);
      continue;
    }
    warnings.push_back(
        {Warning::Code::kIncomplete, fmt::format("training.{}: {} {} will not start this layout: {}", gap.key,
                                                 settings.program, settings.version, gap.reason)});
  }
  if (!unsaid.empty()) {
    warnings.push_back({Warning::Code::kIncomplete, fmt::format("the {} settings cannot say all that was simulated: {}",
                                                                settings.program, fmt::join(unsaid, ", "))});
  }
  return warnings;
}

}  // namespace gradwire
