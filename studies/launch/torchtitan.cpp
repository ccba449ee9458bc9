#include <algorithm>
#include <array>

#include "io/names.h"
#include "studies/launch/draft.h"

namespace gradwire {
namespace {

// A model's shape is in torchtitan's code, and so is which kinds of parallelism it has.
struct TitanFamily {
  std::string_view name;
  bool has_pipeline = true;
  bool has_context_parallelism = true;
  bool has_fp8_tensor_parallelism = true;
};

constexpr TitanFamily kTitanLlama3{"llama3"};
constexpr TitanFamily kTitanLlama4{.name = "llama4", .has_context_parallelism = false};
constexpr TitanFamily kTitanQwen3{.name = "qwen3", .has_pipeline = false};
constexpr TitanFamily kTitanDeepSeek{
    .name = "deepseek_v3", .has_context_parallelism = false, .has_fp8_tensor_parallelism = false};
constexpr TitanFamily kTitanGptOss{.name = "gpt_oss", .has_pipeline = false, .has_context_parallelism = false};

struct TitanFlavor {
  std::string_view preset;
  TitanFamily family;
  std::string_view name;
};

constexpr std::array<TitanFlavor, 13> kTitanFlavors{{{"llama3-8b", kTitanLlama3, "8B"},
                                                     {"llama3-70b", kTitanLlama3, "70B"},
                                                     {"llama3-405b", kTitanLlama3, "405B"},
                                                     {"llama4-scout", kTitanLlama4, "17bx16e_irope"},
                                                     {"llama4-maverick", kTitanLlama4, "17bx128e_irope"},
                                                     {"qwen3-8b", kTitanQwen3, "8B"},
                                                     {"qwen3-32b", kTitanQwen3, "32B"},
                                                     {"qwen3-30b-a3b", kTitanQwen3, "30B-A3B"},
                                                     {"qwen3-235b-a22b", kTitanQwen3, "235B-A22B"},
                                                     {"deepseek-v2", kTitanDeepSeek, "236B"},
                                                     {"deepseek-v3", kTitanDeepSeek, "671B"},
                                                     {"gpt-oss-20b", kTitanGptOss, "20b"},
                                                     {"gpt-oss-120b", kTitanGptOss, "120b"}}};

// torchtitan counts the embedding and the output layer as so many layers, and shares the sum out evenly. The first
// stages take what is left over.
struct TitanSplit {
  int first = 0;
  int last = 0;

  int total(int layers) const { return layers + first + last; }

  // It asks for the layers of a stage, and derives the stages.
  bool can_make(int layers, int stages) const {
    return ceil_div(total(layers), ceil_div(total(layers), stages)) == stages &&
           std::max({1, first, last}) <= total(layers) / stages;
  }

  std::vector<int> chunks(int layers, int stages) const {
    std::vector<int> counts(stages, total(layers) / stages);
    for (int i = 0; i < total(layers) % stages; ++i) ++counts[i];
    counts.front() -= first;
    counts.back() -= last;
    return counts;
  }
};

// The one that puts fewest layers on another stage than these have them.
std::optional<TitanSplit> nearest_titan_split(const std::vector<int>& wanted, int layers) {
  const int stages = static_cast<int>(wanted.size());
  const int most = std::ranges::max(wanted);
  std::optional<TitanSplit> nearest;
  int least_moved = 0;
  for (int first = 0; first <= std::max(1, most - wanted.front()); ++first) {
    for (int last = 0; last <= std::max(1, most - wanted.back()); ++last) {
      const TitanSplit split{first, last};
      if (!split.can_make(layers, stages)) continue;
      const std::vector<int> chunks = split.chunks(layers, stages);
      int moved = 0;
      for (int i = 0; i < stages; ++i) moved += std::abs(chunks[i] - wanted[i]);
      if (nearest && moved >= least_moved) continue;
      nearest = split;
      least_moved = moved;
    }
  }
  return nearest;
}

class TorchtitanWriter {
 public:
  explicit TorchtitanWriter(const LaunchJob& job)
      : job_(job),
        run_(job.run),
        model_(std::get<Transformer>(run_.model)),
        layout_(run_.layout),
        software_(run_.software),
        // Its shard degree leaves out the context-parallel ranks, which always share a copy.
        shard_degree_(std::max(1, run_.shards() / layout_.cp)) {}

  LaunchDraft write() && {
    draft_.settings = {.program = "torchtitan", .version = "0.2.2", .command = "-m torchtitan.train"};
    draft_.stock = Framework::kTorchtitan;
    add_model();
    draft_.add("--training.seq_len", run_.seq_len);
    draft_.add("--training.local_batch_size", layout_.micro_batch * (layout_.pp > 1 ? run_.micro_batches() : 1));
    draft_.add("--training.global_batch_size", run_.global_batch);
    add_sharding();
    add_tensor_and_context_parallelism();
    if (layout_.pp > 1) add_pipeline();
    if (model_.experts > 0) add_experts();
    add_recomputation();
    add_precision();
    add_optimizer();
    draft_.software_said.insert("compile");
    draft_.add_if(software_.compile, "--compile.enable");
    return std::move(draft_);
  }

 private:
  void add_model() {
    const auto* flavor = std::ranges::find(kTitanFlavors, job_.model_name.value_or(""), &TitanFlavor::preset);
    draft_.unsaid_if(flavor == kTitanFlavors.end(), "model",
                     "it has no flavor of this shape; add one, and name it with --model.name and --model.flavor");
    if (flavor == kTitanFlavors.end()) return;
    const TitanFamily& family = flavor->family;
    draft_.add("--model.name", family.name);
    draft_.add("--model.flavor", flavor->name);
    draft_.unsaid_if(!model_.mtp_layers.empty(), "model", "its flavor has no multi-token prediction");
    draft_.refused_if(layout_.pp > 1 && !family.has_pipeline, "pp", "it has no pipeline for this model");
    draft_.refused_if(layout_.cp > 1 && !family.has_context_parallelism, "cp",
                      "it has no context parallelism for this model");
    draft_.refused_if(layout_.tp > 1 && run_.precision == Precision::kFp8 && !family.has_fp8_tensor_parallelism, "tp",
                      "it has no tensor parallelism in fp8 for this model");
  }

  void add_sharding() {
    const int replicas = run_.dp() / shard_degree_;
    draft_.add("--parallelism.data_parallel_shard_degree", shard_degree_);
    draft_.add("--parallelism.data_parallel_replicate_degree", replicas);
    // By default a pipeline keeps its weights gathered and reduces once a step, as zero1 does.
    const bool is_pipelined = layout_.pp > 1;
    const bool is_zero1 = layout_.sharding == Sharding::kZero1;
    draft_.add_if(layout_.sharding == Sharding::kZero2 || (is_zero1 && !is_pipelined),
                  "--parallelism.fsdp_reshard_after_forward never");
    draft_.add_if(run_.shards_parameters() && is_pipelined, "--parallelism.fsdp_reshard_after_forward always");
    draft_.other_layout_if(is_zero1 && !is_pipelined, "sharding", "without a pipeline the nearest to zero1 is zero2");
    draft_.other_layout_if(run_.shards() % layout_.cp != 0, "sharding", "context-parallel ranks always share a copy");

    const bool uses_fsdp = shard_degree_ * layout_.cp > 1;
    const bool splits_model = layout_.tp > 1 || is_pipelined;
    draft_.refused_if(!uses_fsdp && splits_model && replicas > 1, "sharding", "tp and pp need sharded replicas");
    const bool casts = run_.precision != Precision::kFp32 && run_.weights != Weights::kPure;
    draft_.other_layout_if(!uses_fsdp && splits_model && casts, "precision",
                           "with tp or pp it trains in fp32 unless two ranks or more share a copy");
    const bool reduces_often = uses_fsdp && replicas > 1 && !is_pipelined && run_.micro_batches() > 1;
    const char* const reason = "its replicas all-reduce after every micro-batch, which is simulated as once a step";
    // One's own FSDP code can put that off, so only torchtitan itself is held to the rule.
    const bool is_own_code = run_.framework == Framework::kFsdp;
    draft_.other_layout_if(reduces_often && !is_own_code, "sharding", reason);
    draft_.unsaid_if(reduces_often && is_own_code, "sharding", reason);
  }

  void add_tensor_and_context_parallelism() {
    const int tp = layout_.tp;
    draft_.add_degree("--parallelism.tensor_parallel_degree", tp);
    if (run_.pipelines_tensor_collectives() && software_.compile) {
      draft_.add("--parallelism.enable_async_tensor_parallel");
      draft_.software_said.insert("overlap_tensor");
    }
    draft_.other_layout_if(tp > 1 && !layout_.sequence_parallel, "sequence_parallel", "it always comes with tp");
    const auto* attention = first_part<SelfAttention>(model_, &TransformerLayer::mixer);
    draft_.refused_if(attention && !attention->mla && attention->kv_heads % tp != 0, "tp",
                      "tp must divide the key-value heads");
    draft_.refused_if(run_.seq_len % (int64_t{2} * tp * layout_.cp) != 0, "seq_len",
                      "2 x tp x cp must divide the sequence");
    if (layout_.cp == 1) return;
    draft_.add("--parallelism.context_parallel_degree", layout_.cp);
    // Its all-to-all passes keys and values on to the next rank, which makes a ring.
    draft_.add("--parallelism.context_parallel_rotate_method",
               run_.cp_method == ContextMethod::kAllGather ? "allgather" : "alltoall");
    draft_.unsaid_if(run_.cp_method == ContextMethod::kAllToAll, "cp_method",
                     "it cannot trade tokens for heads, so these settings run a ring");
  }

  void add_pipeline() {
    draft_.add("--parallelism.pipeline_parallel_degree", layout_.pp);
    draft_.add("--parallelism.pipeline_parallel_microbatch_size", layout_.micro_batch);
    const bool is_v = layout_.schedule == Schedule::kDualPipeV;
    const char* usual = layout_.vpp > 1 ? "Interleaved1F1B" : "1F1B";
    draft_.add("--parallelism.pipeline_parallel_schedule", is_v ? "DualPipeV" : usual);
    draft_.unsaid_if(
        !is_v && layout_.schedule != Schedule::kOneForwardOneBackward, "schedule",
        fmt::format("it has no {} schedule of this form, so these settings run 1f1b", spelling(layout_.schedule)));
    const int64_t count = run_.micro_batches();
    draft_.refused_if(!is_v && layout_.vpp == 1 && count < layout_.pp, "pp", "1F1B needs a micro-batch for each stage");
    draft_.refused_if(layout_.vpp > 1 && count % std::max<int64_t>(1, count / layout_.pp) != 0, "vpp",
                      "interleaving needs micro-batches in equal groups of at least pp");

    const std::vector<int>& chunks = job_.chunk_layers;
    const int layers = layer_count(run_.model);
    const int stages = static_cast<int>(chunks.size());
    const std::optional<TitanSplit> split = nearest_titan_split(chunks, layers);
    draft_.refused_if(!split, layout_.vpp > 1 ? "vpp" : "pp", "it cannot cut the layers into so many model chunks");
    if (!split) return;
    draft_.add("--parallelism.pipeline_parallel_first_stage_less_layers", split->first);
    draft_.add("--parallelism.pipeline_parallel_last_stage_less_layers", split->last);
    if (layout_.vpp > 1)
      draft_.add("--parallelism.pipeline_parallel_layers_per_stage", ceil_div(split->total(layers), stages));
    const std::vector<int> made = split->chunks(layers, stages);
    draft_.other_layout_if(
        made != chunks, "layers_per_stage",
        fmt::format("its model chunks get {} layers, not {}", fmt::join(made, ","), fmt::join(chunks, ",")));
  }

  void add_experts() {
    const int etp = layout_.expert_tp();
    if (layout_.ep == 1) {
      draft_.software_said.insert("dispatcher");
      return draft_.other_layout_if(etp != layout_.tp, "etp", "without ep, experts are cut up by tp");
    }
    draft_.add("--parallelism.expert_parallel_degree", layout_.ep);
    draft_.add("--parallelism.expert_tensor_parallel_degree", etp);
    draft_.refused_if(etp != 1 && etp != layout_.tp, "etp", "etp must be 1 or tp");
    draft_.refused_if(shard_degree_ * layout_.cp * layout_.tp % (layout_.ep * etp) != 0, "ep",
                      "the GPUs that share a copy must hold whole copies of the experts");
    if (run_.dispatcher != Dispatcher::kDeepEp) return;
    draft_.software_said.insert("dispatcher");
    draft_.add("--parallelism.expert_parallel_comm_backend", "deepep");
    draft_.refused_if(etp > 1, "etp", "DeepEP needs etp 1");
  }

  void add_recomputation() {
    draft_.software_said.insert("recompute_stops_early");
    draft_.add("--activation_checkpoint.mode", spelling(layout_.recompute));
    const bool is_selective = layout_.recompute == Recompute::kSelective;
    const bool is_full = layout_.recompute == Recompute::kFull;
    draft_.add_if(is_selective, "--activation_checkpoint.selective_ac_option op");
    draft_.add_if(is_full && software_.recompute_stops_early, "--activation_checkpoint.early_stop");
    draft_.unsaid_if(is_selective && run_.recompute_modules, "recompute_modules", "it chooses operators, not modules");
    draft_.unsaid_if(
        is_full && run_.recompute_layers, "recompute_layers",
        "these settings repeat every layer; --activation_checkpoint.selective_ac_option N repeats each Nth");
  }

  void add_precision() {
    const Precision precision = run_.precision;
    draft_.add_if(precision == Precision::kFp32, "--training.mixed_precision_param float32");
    draft_.add_if(precision != Precision::kFp32 && run_.weights == Weights::kPure, "--training.dtype bfloat16");
    draft_.unsaid_if(precision == Precision::kFp16 || precision == Precision::kNvfp4, "precision",
                     fmt::format("it has no {}, so these settings run bf16", spelling(precision)));
    draft_.unsaid_if(precision != Precision::kFp32 && run_.weights == Weights::kAutocast, "weights",
                     "FSDP casts weights before it gathers them");
    if (precision != Precision::kFp8 && precision != Precision::kMxfp8) return;
    const char* format = precision == Precision::kFp8 ? "float8" : "mx";
    const bool has_experts = model_.experts > 0;
    draft_.add("--model.converters", has_experts ? fmt::format("quantize.linear.{0},quantize.grouped_mm.{0}", format)
                                                 : fmt::format("quantize.linear.{}", format));
    draft_.add(fmt::format("--quantize.linear.{}.filter_fqns", format), has_experts ? "output,router.gate" : "output");
    if (has_experts) draft_.add(fmt::format("--quantize.grouped_mm.{}.fqns", format), "experts");
    if (precision != Precision::kFp8 || !software_.fp8_gather) return;
    draft_.software_said.insert("fp8_gather");
    draft_.add("--quantize.linear.float8.enable_fsdp_float8_all_gather");
  }

  void add_optimizer() {
    draft_.software_said.insert("fused_optimizer");
    draft_.add_if(!software_.fused_optimizer, "--optimizer.implementation foreach");
    draft_.unsaid_if(run_.optimizer != Optimizer::kAdam, "optimizer", "it has only Adam");
    const bool is_pure = run_.precision != Precision::kFp32 && run_.weights == Weights::kPure;
    draft_.unsaid_if(run_.optimizer_state != (is_pure ? OptimizerState::kBf16 : OptimizerState::kFp32),
                     "optimizer_state", "the state has the type of the weights");
    const Offload& offload = run_.offload;
    const bool offloads_state = offload.parameters && offload.gradients && offload.optimizer;
    draft_.add_if(offloads_state, "--training.enable_cpu_offload");
    draft_.unsaid_if(offload.activations || (offload.any() && !offloads_state), "offload",
                     "it offloads params, grads and optimizer together or not at all, and never activations");
  }

  const LaunchJob& job_;
  const TrainingRun& run_;
  const Transformer& model_;
  const Layout& layout_;
  const Software& software_;
  int shard_degree_;
  LaunchDraft draft_;
};

}  // namespace

LaunchDraft torchtitan_draft(const LaunchJob& job) { return TorchtitanWriter(job).write(); }

}  // namespace gradwire
