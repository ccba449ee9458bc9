#include <fmt/core.h>

#include "io/import/jobs/reading.h"

namespace gradwire::jobs {
namespace {

// Trainer's users name such files ds_z3_offload.json or zero2.json.
int64_t stage_by_file_name(Reading& job, const Setting& named) {
  const std::string path = lower_case(named.values[0]);
  const std::string name = path.substr(path.rfind('/') + 1);
  for (int stage = 0; stage <= 3; ++stage) {
    const auto has = [&](const char* word) { return contains(name, word + std::to_string(stage)); };
    if (!has("zero") && !has("z") && !has("stage")) continue;
    job.assume(fmt::format("{} was not given, so only its name tells ZeRO's stage and offload; name that file too",
                           named.values[0]));
    if (contains(name, "offload") && stage == 3) job.offload("params");
    if (contains(name, "offload")) job.offload("optimizer");
    return stage;
  }
  if (job.files.given->contains("/training/sharding"_json_pointer)) return 0;
  refuse(named, "this file holds the sharding; name it too, or give --sharding");
}

void read_zero_transfers(Reading& job, int64_t stage) {
  const Settings& settings = job.settings;
  const bool is_wide = contains(settings.text({"ds.data_types.grad_accum_dtype", "ds.communication_data_type"}), "32");
  if (is_wide) job.software("fp32_gradients") = true;
  job.software("overlap_gradients") = settings.flag({"ds.zero_optimization.overlap_comm"}, stage == 3);
  const bool prefetches = stage == 3 && settings.number({"ds.zero_optimization.stage3_prefetch_bucket_size"}) != 0;
  if (stage == 3 || job.training["framework"] == "transformers") job.software("overlap_parameters") = prefetches;
  if (const auto limit = settings.number({"ds.gradient_clipping"})) job.software("clip_gradients") = *limit > 0;
  const int64_t elements = settings.integer({"ds.zero_optimization.reduce_bucket_size"}).value_or(500'000'000);
  job.software("bucket") = std::max<int64_t>(1024, elements * (is_wide || job.training["precision"] == "fp32" ? 4 : 2));
  if (const int64_t group = settings.integer({"ds.zero_optimization.mics_shard_size"}).value_or(0);
      group > 0 && stage == 3) {
    job.training["sharding"] = "hybrid";
    job.training["shard_group"] = group;
  }
  if (settings.integer({"ds.zero_optimization.zero_hpz_partition_size"}) > 1 ||
      settings.flag({"ds.zero_optimization.zero_quantized_weights"}))
    job.approximate("ZeRO++ is simulated as plain ZeRO-3, which sends more between nodes");
}

}  // namespace

bool read_deepspeed(Reading& job) {
  const Settings& settings = job.settings;
  const Setting* named = settings.find(
      {"deepspeed_config", "deepspeed_config_file", "deepspeed_config.deepspeed_config_file", "deepspeed"});
  const bool names_file = named != nullptr && !named->values.empty() && contains(named->values[0], ".json");
  // The JSON is what DeepSpeed obeys.
  auto stage = settings.integer({"ds.zero_optimization.stage"});
  if (!stage && settings.has({"ds.train_batch_size", "ds.train_micro_batch_size_per_gpu"})) stage = 0;
  if (!stage)
    stage = settings.integer({"zero_stage", "deepspeed_config.zero_stage", "deepspeed.zero_optimization.stage"});
  const bool is_megatron = job.files.dialect == Dialect::kMegatronDeepspeed;
  if (!stage && names_file && !settings.has_section("ds.")) stage = stage_by_file_name(job, *named);
  if (!stage && !is_megatron && !settings.has_section("ds.") && !settings.has({"log.deepspeed"})) return false;
  if (!stage) job.assume("the job's files do not tell ZeRO's stage, so nothing is sharded; give --sharding");

  job.training["sharding"] = stage > 0 ? fmt::format("zero{}", *stage) : "none";
  if (job.training["precision"] == "fp32" && settings.flag({"ds.bf16.enabled", "ds.bfloat16.enabled"}))
    job.training["precision"] = "bf16";
  if (job.training["precision"] == "fp32" && settings.flag({"ds.fp16.enabled"})) job.training["precision"] = "fp16";
  const auto is_off_gpu = [&](const std::string& part) {
    const std::string key = "ds.zero_optimization.offload_" + part + ".device";
    const std::string flag = "offload_" + part + "_device";
    const std::string device = settings.text({key, flag, "deepspeed_config." + flag});
    if (device == "nvme")
      job.approximate("offload to NVMe is simulated as offload to the host's memory, which is faster");
    return device == "cpu" || device == "nvme" || settings.flag({"offload"});
  };
  if (stage == 3 && is_off_gpu("param")) job.offload("params");
  if (is_off_gpu("optimizer") || settings.flag({"ds.zero_optimization.cpu_offload"})) job.offload("optimizer");
  if (settings.flag({"ds.activation_checkpointing.cpu_checkpointing"})) job.offload("activations");
  read_zero_transfers(job, stage.value_or(0));
  return true;
}

}  // namespace gradwire::jobs
