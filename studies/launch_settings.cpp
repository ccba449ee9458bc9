#include "studies/launch_settings.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

namespace gradwire {
namespace {

class LaunchFlags {
 public:
  explicit LaunchFlags(const Json& result)
      : given_(result["scenario"]["training"]), layout_(result["training"]["layout"]) {}

  std::vector<std::string> megatron() {
    add_degree("--tensor-model-parallel-size", "tp");
    add_if(is_set("sequence_parallel"), "--sequence-parallel");
    add_if(is_set("sequence_parallel") && software()["overlap_tensor"] == "full", "--tp-comm-overlap");
    add_degree("--context-parallel-size", "cp");
    add_degree("--pipeline-model-parallel-size", "pp");
    add_megatron_chunks();
    add_degree("--expert-model-parallel-size", "ep");
    add_if(count("ep") > 1 && software()["dispatch_by_node"] == true,
           "--moe-token-dispatcher-type flex --moe-enable-deepep");
    add_if(count("ep") > 1 && software()["overlap_experts"] == true, "--overlap-moe-expert-parallel-comm");
    add("--seq-length", count("seq_len"));
    add("--micro-batch-size", count("micro_batch"));
    add("--global-batch-size", count("global_batch"));
    add_megatron_sharding();
    add_if(given_["recompute"] == "full",
           "--recompute-granularity full --recompute-method uniform --recompute-num-layers 1");
    if (given_["recompute"] == "selective") {
      const char* modules = given_.contains("expert_load_spread") ? "layernorm moe_act" : "layernorm";
      flags_.push_back(fmt::format("--recompute-granularity selective --recompute-modules {}",
                                   given_["attention"] == "flash" ? modules : "core_attn"));
    }
    add_megatron_precision();
    return flags_;
  }

  std::vector<std::string> torchtitan() {
    // Its shard degree leaves out the context-parallel ranks, which always share a copy.
    const int64_t shards = std::max<int64_t>(1, this->shards() / count("cp"));
    add("--parallelism.data_parallel_shard_degree", shards);
    add("--parallelism.data_parallel_replicate_degree", layout_["dp"].get<int64_t>() / shards);
    add_if(given_["sharding"] == "zero1" || given_["sharding"] == "zero2",
           "--parallelism.fsdp_reshard_after_forward never");
    add_degree("--parallelism.tensor_parallel_degree", "tp");
    add_degree("--parallelism.context_parallel_degree", "cp");
    add_degree("--parallelism.expert_parallel_degree", "ep");
    add_degree("--parallelism.pipeline_parallel_degree", "pp");
    const bool is_pipelined = count("pp") > 1;
    if (is_pipelined) add("--parallelism.pipeline_parallel_microbatch_size", count("micro_batch"));
    add_if(is_pipelined, count("vpp") > 1 ? "--parallelism.pipeline_parallel_schedule Interleaved1F1B"
                                          : "--parallelism.pipeline_parallel_schedule 1F1B");
    if (count("vpp") > 1) add("--parallelism.pipeline_parallel_layers_per_stage", std::ranges::max(chunks()));
    add("--training.seq_len", count("seq_len"));
    add("--training.local_batch_size",
        count("micro_batch") * (is_pipelined ? layout_["micro_batches"].get<int64_t>() : 1));
    add("--training.global_batch_size", count("global_batch"));
    flags_.push_back("--activation_checkpoint.mode " + given_["recompute"].get<std::string>());
    add_if(given_["recompute"] == "selective", "--activation_checkpoint.selective_ac_option op");
    add_if(software()["fused_elementwise"] == true, "--compile.enable");
    add_if(given_["precision"] == "fp8", "--model.converters quantize.linear.float8");
    add_if(given_["precision"] == "mxfp8", "--model.converters quantize.linear.mx");
    return flags_;
  }

 private:
  const Json& software() const { return given_["software"]; }
  bool is_set(const char* key) const { return given_[key] == true; }
  int64_t count(const char* key) const { return given_[key]; }
  int64_t data_ranks() const { return layout_["dp"].get<int64_t>() * count("cp"); }
  int64_t shards() const { return given_["sharding"] == "none" ? 1 : given_.value("shard_group", data_ranks()); }
  std::vector<int> chunks() const { return layout_[count("vpp") > 1 ? "layers_per_chunk" : "layers_per_stage"]; }

  void add(const char* flag, int64_t value) { flags_.push_back(fmt::format("{} {}", flag, value)); }
  void add_if(bool applies, const char* flag) {
    if (applies) flags_.emplace_back(flag);
  }
  void add_degree(const char* flag, const char* key) {
    if (count(key) > 1) add(flag, count(key));
  }

  void add_megatron_chunks() {
    const std::vector<int> layers = chunks();
    if (std::ranges::min(layers) == std::ranges::max(layers))
      return add_degree("--num-virtual-stages-per-pipeline-rank", "vpp");
    std::vector<std::string> parts;
    parts.reserve(layers.size());
    for (const int chunk : layers) parts.emplace_back(chunk, 't');
    flags_.push_back(fmt::format("--pipeline-model-parallel-layout 'E{}L'", fmt::join(parts, "|")));
  }

  void add_megatron_sharding() {
    const Json& sharding = given_["sharding"];
    add_if(sharding != "none", "--use-distributed-optimizer");
    add_if(sharding == "zero2", "--use-megatron-fsdp --data-parallel-sharding-strategy optim_grads");
    add_if(sharding == "zero3" || sharding == "hybrid",
           "--use-megatron-fsdp --data-parallel-sharding-strategy optim_grads_params");
    if (sharding != "none" && shards() < data_ranks())
      add("--num-distributed-optimizer-instances", data_ranks() / shards());
    add_if(software()["overlap_gradients"] == true, "--overlap-grad-reduce");
    add_if(sharding != "none" && software()["overlap_parameters"] == true, "--overlap-param-gather");
  }

  void add_megatron_precision() {
    const Json& precision = given_["precision"];
    if (precision == "fp32") return;
    flags_.emplace_back(precision == "fp16" ? "--fp16" : "--bf16");
    add_if(precision != "fp16" && software()["fp32_gradients"] == false, "--grad-reduce-in-bf16");
    add_if(precision == "fp8", "--fp8-format hybrid");
    add_if(precision == "mxfp8", "--fp8-format e4m3 --fp8-recipe mxfp8");
    add_if(precision == "nvfp4", "--fp4-format e2m1 --fp4-recipe nvfp4");
  }

  const Json& given_;
  const Json& layout_;
  std::vector<std::string> flags_;
};

}  // namespace

Json launch_settings(const Json& result) {
  const Json& training = result["scenario"]["training"];
  if (training["framework"] == "ddp" || !training.contains("seq_len")) return {};
  if (training["framework"] == "fsdp") return {{"program", "torchtitan"}, {"flags", LaunchFlags(result).torchtitan()}};
  return {{"program", "Megatron-LM"}, {"flags", LaunchFlags(result).megatron()}};
}

}  // namespace gradwire
