#include <algorithm>
#include <nlohmann/json.hpp>

#include "io/names.h"
#include "studies/launch/draft.h"

namespace gradwire {
namespace {

int zero_stage_of(const TrainingRun& run) { return std::min(3, static_cast<int>(run.layout.sharding)); }

Json deepspeed_zero_section(const TrainingRun& run, LaunchDraft& draft) {
  const Software& software = run.software;
  const Offload& offload = run.offload;
  const int stage = zero_stage_of(run);
  const int64_t bucket = checked_round(software.bucket.real() / run.gradient_bytes());
  Json zero{{"stage", stage},
            {"overlap_comm", software.overlap_gradients},
            {"reduce_bucket_size", bucket},
            {"allgather_bucket_size", bucket}};
  draft.software_said.insert({"bucket", "overlap_gradients"});
  const Json on_host{{"device", "cpu"}, {"pin_memory", true}};
  if (offload.updates_on_host() && stage > 0) zero["offload_optimizer"] = on_host;
  if (offload.parameters) zero["offload_param"] = on_host;
  draft.unsaid_if(offload.updates_on_host() && stage == 0, "offload", "it offloads only a sharded optimizer");
  draft.unsaid_if(offload.activations || (offload.gradients && !offload.updates_on_host()), "offload",
                  "its file offloads grads only with the optimizer, and activations are up to the script");
  draft.other_layout_if(stage > 0 && run.shards() != run.data_ranks(), "shard_group",
                        "it shards over all data-parallel ranks");
  draft.refused_if(run.layout.pp > 1 && stage > 1, "sharding", "a pipeline needs zero1 or none");
  draft.refused_if(run.layout.ep > 1 && stage == 3, "sharding", "its expert layers exclude zero3");
  return zero;
}

Json deepspeed_config(const TrainingRun& run, LaunchDraft& draft) {
  Json config{{"train_batch_size", run.global_batch},
              {"train_micro_batch_size_per_gpu", run.layout.micro_batch},
              {"gradient_accumulation_steps", run.micro_batches()},
              {"zero_optimization", deepspeed_zero_section(run, draft)},
              {"gradient_clipping", run.software.clip_gradients ? 1.0 : 0.0}};
  draft.software_said.insert({"clip_gradients", "fp32_gradients"});
  if (run.precision == Precision::kFp32) return config;
  config[run.precision == Precision::kFp16 ? "fp16" : "bf16"]["enabled"] = true;
  if (run.software.fp32_gradients) {
    config["data_types"]["grad_accum_dtype"] = "fp32";
    config["communication_data_type"] = "fp32";
  }
  draft.unsaid_if(run.precision >= Precision::kFp8, "precision",
                  fmt::format("its file says bf16, and layers in {} are up to the script", spelling(run.precision)));
  draft.unsaid_if(run.weights != Weights::kMixed, "weights", "these settings keep 16-bit weights and a 32-bit copy");
  return config;
}

// The file holds neither the model nor how it is cut up.
void leave_to_deepspeed_script(const TrainingRun& run, LaunchDraft& draft) {
  const Layout& layout = run.layout;
  const auto left = [](const auto& value) { return fmt::format("the script must set it to {}", value); };
  draft.unsaid_if(true, "model", "the script builds it");
  draft.unsaid_if(true, "seq_len", left(run.seq_len));
  for (const auto& [key, degree] : {std::pair{"tp", layout.tp}, {"pp", layout.pp}, {"cp", layout.cp}})
    draft.other_layout_if(degree > 1, key, left(degree));
  draft.unsaid_if(layout.tp > 1 && layout.sequence_parallel, "sequence_parallel", left(true));
  draft.unsaid_if(layout.cp > 1, "cp_method", left(spelling(run.cp_method)));
  draft.unsaid_if(layout.ep > 1, "ep", left(layout.ep));
  draft.unsaid_if(layout.recompute != Recompute::kNone, "recompute", left(spelling(layout.recompute)));
  draft.unsaid_if(!run.fused_attention, "attention", left("unfused"));
}

// The fork kept the flags of 2023's Megatron-LM.
void add_megatron_deepspeed_flags(const TrainingRun& run, LaunchDraft& draft) {
  const Layout& layout = run.layout;
  draft.unsaid_if(true, "model", "add the flags of its shape");
  draft.add("--zero-stage", zero_stage_of(run));
  draft.add("--seq-length", run.seq_len);
  draft.add("--micro-batch-size", layout.micro_batch);
  draft.add("--global-batch-size", run.global_batch);
  draft.add_degree("--tensor-model-parallel-size", layout.tp);
  draft.add_if(layout.tp > 1 && layout.sequence_parallel, "--sequence-parallel");
  draft.add_degree("--pipeline-model-parallel-size", layout.pp);
  draft.add_if(layout.pp == 1, "--no-pipeline-parallel");
  draft.add_degree("--moe-expert-parallel-size", layout.ep);
  draft.add_if(layout.recompute == Recompute::kFull, "--checkpoint-activations");
  draft.add_if(run.fused_attention, "--use-flash-attn-v2");
  draft.add_if(run.offload.updates_on_host(), "--cpu-optimizer");
  if (run.precision != Precision::kFp32) draft.add(run.precision == Precision::kFp16 ? "--fp16" : "--bf16");
  draft.add_if(layout.recompute == Recompute::kSelective && !run.fused_attention, "--recompute-granularity selective");
  draft.other_layout_if(layout.recompute == Recompute::kSelective && run.fused_attention, "recompute",
                        "its selective recomputation repeats only unfused attention");
  draft.other_layout_if(layout.cp > 1, "cp", "these flags have no context parallelism");
  if (layout.tp > 1) draft.settings.env["CUDA_DEVICE_MAX_CONNECTIONS"] = "1";
}

}  // namespace

LaunchDraft deepspeed_draft(const LaunchJob& job) {
  const TrainingRun& run = job.run;
  const bool is_fork = run.framework == Framework::kMegatronDeepspeed;
  LaunchDraft draft{.settings = {.program = is_fork ? "Megatron-DeepSpeed" : "DeepSpeed",
                                 .version = is_fork ? "with DeepSpeed 0.20.3" : "0.20.3",
                                 .command = is_fork ? "pretrain_gpt.py" : "train.py"},
                    .stock = run.framework};
  draft.add("--deepspeed --deepspeed_config", "ds_config.json");
  (is_fork ? add_megatron_deepspeed_flags : leave_to_deepspeed_script)(run, draft);
  draft.settings.config = std::make_shared<const Json>(deepspeed_config(run, draft));
  draft.other_layout_if(run.layout.vpp > 1, "vpp", "its pipeline does not interleave");
  draft.unsaid_if(run.layout.pp > 1 && run.layout.schedule != Schedule::kOneForwardOneBackward, "schedule",
                  fmt::format("it has no {} schedule, so these settings run 1f1b", spelling(run.layout.schedule)));
  draft.unsaid_if(run.layout.recompute == Recompute::kFull && run.recompute_layers, "recompute_layers",
                  "which layers are repeated is up to the script");
  draft.unsaid_if(run.layout.recompute == Recompute::kSelective && run.recompute_modules, "recompute_modules",
                  "which modules are repeated is up to the script");
  draft.unsaid_if(expert_count(run.model) > 0 && run.layout.expert_tp() != run.layout.tp, "etp",
                  fmt::format("the script must set it to {}", run.layout.expert_tp()));
  draft.unsaid_if(run.optimizer != Optimizer::kAdam, "optimizer", "the script makes it");
  draft.unsaid_if(run.optimizer_state != OptimizerState::kFp32, "optimizer_state", "the script's optimizer sets it");
  return draft;
}

}  // namespace gradwire
