#include <algorithm>

#include "io/names.h"
#include "studies/launch/draft.h"
#include "workloads/training/expert_overlap.h"

namespace gradwire {
namespace {

constexpr int kBlackwellSm = 100;

class MegatronWriter {
 public:
  explicit MegatronWriter(const LaunchJob& job)
      : job_(job),
        run_(job.run),
        model_(std::get<Transformer>(run_.model)),
        layout_(run_.layout),
        software_(run_.software) {}

  LaunchDraft write() && {
    draft_.settings = {.program = "Megatron-LM", .version = "0.21.0", .command = "pretrain_gpt.py"};
    add_megatron_model(model_, draft_);
    draft_.add("--seq-length", run_.seq_len);
    draft_.add("--max-position-embeddings", run_.seq_len);
    draft_.add("--micro-batch-size", layout_.micro_batch);
    draft_.add("--global-batch-size", run_.global_batch);
    add_tensor_parallelism();
    add_context_parallelism();
    add_pipeline();
    if (model_.experts > 0) add_experts();
    add_sharding();
    add_recomputation();
    add_precision();
    add_optimizer();
    add_offload();
    add_kernels();
    add_cuda_graphs();
    add_connections();
    return std::move(draft_);
  }

 private:
  bool is_sharded() const { return layout_.sharding != Sharding::kNone; }
  bool uses_fsdp() const { return run_.shards_gradients(); }
  bool joins_passes() const { return layout_.schedule == Schedule::kOneForwardOneBackward && overlaps_experts(run_); }

  void add_tensor_parallelism() {
    const int tp = layout_.tp;
    if (tp == 1) return;
    draft_.add("--tensor-model-parallel-size", tp);
    draft_.add_if(layout_.sequence_parallel, "--sequence-parallel");
    draft_.add_if(run_.pipelines_tensor_collectives(), "--tp-comm-overlap");
    if (software_.overlap_tensor != TensorOverlap::kNone) draft_.software_said.insert("overlap_tensor");

    const auto* attention = first_part<SelfAttention>(model_, &TransformerLayer::mixer);
    draft_.refused_if(attention && !attention->mla && attention->kv_heads % tp != 0 && tp % attention->kv_heads != 0,
                      "tp", "tp and the key-value heads must divide one way or the other");
    const auto* mlp = first_part<Mlp>(model_, &TransformerLayer::feed_forward);
    draft_.refused_if(mlp && mlp->width % tp != 0, "tp", "tp must divide the MLP's width");
    draft_.refused_if(layout_.sequence_parallel && run_.seq_len / layout_.cp % tp != 0, "tp",
                      "with sequence parallelism, tp must divide a rank's tokens");
    draft_.refused_if(model_.experts > 0 && !layout_.sequence_parallel, "sequence_parallel",
                      "experts need it when tp is above 1");
  }

  void add_context_parallelism() {
    const auto* linear = first_part<LinearAttention>(model_, &TransformerLayer::mixer);
    draft_.refused_if(linear && linear->has_delta_rule() && linear->key_heads % (int64_t{layout_.tp} * layout_.cp) != 0,
                      layout_.cp > 1 ? "cp" : "tp", "tp x cp must divide the linear attention's key heads");
    if (layout_.cp == 1) return;
    draft_.add("--context-parallel-size", layout_.cp);
    draft_.add_if(run_.cp_method == ContextMethod::kAllGather, "--cp-comm-type all_gather");
    draft_.add_if(run_.cp_method == ContextMethod::kAllToAll, "--cp-comm-type a2a");
    draft_.refused_if(run_.seq_len % (int64_t{2} * layout_.cp) != 0, "cp", "2 x cp must divide the sequence");
  }

  void add_pipeline() {
    draft_.software_said.insert("overlap_pipeline");
    if (layout_.pp == 1) return;
    draft_.add("--pipeline-model-parallel-size", layout_.pp);
    draft_.unsaid_if(layout_.schedule != Schedule::kOneForwardOneBackward, "schedule",
                     fmt::format("it has no {} schedule, so these settings run 1f1b", spelling(layout_.schedule)));
    add_chunks();
    if (layout_.vpp == 1) return;
    draft_.add_if(!software_.overlap_pipeline, "--no-overlap-p2p-communication");
    draft_.refused_if(!software_.overlap_pipeline && layout_.pp == 2, "vpp",
                      "interleaving on two stages needs software.overlap_pipeline");
    // Micro-batches go through the chunks in groups. The simulated ones are as few as hold pp each.
    const int64_t count = run_.micro_batches();
    const int64_t group = ceil_div(count, std::max<int64_t>(1, count / layout_.pp));
    if (group > layout_.pp) draft_.add("--microbatch-group-size-per-virtual-pipeline-stage", group);
    draft_.refused_if(group < layout_.pp || (count % group != 0 && count % group < layout_.pp), "vpp",
                      "interleaving needs micro-batches in groups of at least pp, the last group too");
  }

  void add_chunks() {
    std::vector<int> chunks = job_.chunk_layers;
    // DualPipe's V has two chunks on a stage, which 1F1B can only run as one.
    if (std::ssize(chunks) > int64_t{layout_.pp} * layout_.vpp) {
      for (int stage = 0; stage < layout_.pp; ++stage) chunks[stage] += chunks[chunks.size() - 1 - stage];
      chunks.resize(layout_.pp);
    }
    if (std::ranges::min(chunks) == std::ranges::max(chunks))
      return draft_.add_degree("--num-virtual-stages-per-pipeline-rank", layout_.vpp);
    std::vector<std::string> parts;
    parts.reserve(chunks.size());
    for (const int layers : chunks) parts.emplace_back(layers, 't');
    draft_.add("--pipeline-model-parallel-layout",
               fmt::format("'E{}{}L'", fmt::join(parts, "|"), std::string(model_.mtp_layers.size(), 'm')));
  }

  void add_experts() {
    draft_.software_said.insert({"dispatcher", "grouped_experts", "fused_permute", "overlap_experts"});
    draft_.add_degree("--expert-model-parallel-size", layout_.ep);
    if (layout_.tp > 1 || layout_.expert_tp() > 1) draft_.add("--expert-tensor-parallel-size", layout_.expert_tp());
    if (layout_.ep == 1 || run_.dispatcher == Dispatcher::kAllToAll) {
      draft_.add("--moe-token-dispatcher-type", "alltoall");
    } else {
      draft_.add("--moe-token-dispatcher-type flex --moe-flex-dispatcher-backend", spelling(run_.dispatcher));
      draft_.add("--moe-router-dtype", "fp32");
    }
    draft_.add(software_.grouped_experts ? "--moe-grouped-gemm" : "--no-moe-grouped-gemm");
    draft_.add_if(run_.fused_permute, "--moe-permute-fusion");
    draft_.add_if(joins_passes(), "--overlap-moe-expert-parallel-comm");

    draft_.refused_if(joins_passes() && run_.precision == Precision::kFp32, "software.overlap_experts",
                      "it excludes fp32");
    draft_.refused_if(model_.linear_biases && layout_.expert_tp() > 1, "etp", "experts with biases need etp 1");
    const auto* mixture = first_part<MixtureOfExperts>(model_, &TransformerLayer::feed_forward);
    draft_.refused_if(mixture && mixture->expert.width % layout_.expert_tp() != 0, "etp",
                      "etp must divide an expert's width");
  }

  void add_sharding() {
    draft_.software_said.insert({"bucket", "overlap_gradients", "overlap_parameters"});
    draft_.add_if(is_sharded(), "--use-distributed-optimizer");
    if (uses_fsdp()) {
      draft_.add("--use-megatron-fsdp --data-parallel-sharding-strategy",
                 run_.shards_parameters() ? "optim_grads_params" : "optim_grads");
      draft_.add("--ckpt-format", "fsdp_dtensor");
    }
    if (is_sharded()) {
      const int copies = run_.data_ranks() / run_.shards();
      draft_.add_degree("--num-distributed-optimizer-instances", copies);
      draft_.refused_if(model_.experts > 0 && run_.expert_data_ranks() % copies != 0, "shard_group",
                        "each group must hold whole copies of the experts");
    }
    draft_.add_if(software_.overlap_gradients, "--overlap-grad-reduce");
    const bool overlaps_gathers = is_sharded() && software_.overlap_parameters;
    draft_.add_if(overlaps_gathers && software_.overlap_gradients, "--overlap-param-gather");
    draft_.unsaid_if(overlaps_gathers && !software_.overlap_gradients, "software.overlap_parameters",
                     "it overlaps gathers only if it overlaps gradients too");
    if (!run_.shards_parameters())
      draft_.add("--ddp-bucket-size", checked_round(software_.bucket.real() / run_.gradient_bytes()));
  }

  void add_recomputation() {
    if (layout_.recompute == Recompute::kFull && run_.recompute_layers != 0) {
      const int layers = run_.recompute_layers.value_or(layout_.vpp);
      draft_.add("--recompute-granularity full --recompute-method", run_.recompute_layers ? "block" : "uniform");
      draft_.add("--recompute-num-layers", ceil_div(layers, layout_.vpp));
      draft_.unsaid_if(layers % layout_.vpp != 0, "recompute_layers",
                       "it repeats as many layers in every model chunk, so the number is rounded up");
    }
    using Modules = RecomputedModules;
    const auto* attention = first_part<SelfAttention>(model_, &TransformerLayer::mixer);
    const bool has_experts = model_.experts > 0;
    std::vector<const char*> names;
    for (const auto& [name, module, applies] :
         {std::tuple{"core_attn", &Modules::core_attn, true},
          {"layernorm", &Modules::layernorm, true},
          {"moe_act", &Modules::moe_act, has_experts && software_.grouped_experts},
          {"mla_up_proj", &Modules::mla_up_proj, attention && attention->mla},
          {"mlp", &Modules::mlp, true},
          {"moe", &Modules::moe, has_experts}}) {
      if (applies && run_.recomputes(module)) names.push_back(name);
    }
    if (!names.empty())
      draft_.add("--recompute-granularity selective --recompute-modules", fmt::format("{}", fmt::join(names, " ")));
    draft_.other_layout_if(has_experts && !software_.grouped_experts && run_.recomputes(&Modules::moe_act), "recompute",
                           "it recomputes moe_act only with software.grouped_experts");
  }

  void add_precision() {
    draft_.software_said.insert({"fp32_gradients", "fp8_gather"});
    const Precision precision = run_.precision;
    if (precision == Precision::kFp32) return;
    const bool is_fp16 = precision == Precision::kFp16;
    draft_.add(is_fp16 ? "--fp16" : "--bf16");
    draft_.add_if(is_fp16 && software_.fp32_gradients, "--accumulate-allreduce-grads-in-fp32");
    draft_.add_if(!is_fp16 && !software_.fp32_gradients, "--grad-reduce-in-bf16");
    // The default recipe, delayed scaling, excludes recomputing norms and activations.
    draft_.add_if(precision == Precision::kFp8, "--fp8-format hybrid --fp8-recipe tensorwise");
    draft_.add_if(precision == Precision::kMxfp8, "--fp8-format e4m3 --fp8-recipe mxfp8");
    draft_.add_if(precision == Precision::kNvfp4, "--fp4-format e2m1 --fp4-recipe nvfp4");
    draft_.add_if(precision >= Precision::kFp8 && software_.fp8_gather && is_sharded(),
                  precision == Precision::kNvfp4 ? "--fp4-param-gather" : "--fp8-param-gather");
    draft_.unsaid_if(run_.weights != Weights::kMixed, "weights", "it always keeps 16-bit weights and a 32-bit copy");
  }

  void add_optimizer() {
    if (run_.optimizer != Optimizer::kAdam) draft_.add("--optimizer", spelling(run_.optimizer));
    draft_.refused_if(run_.optimizer == Optimizer::kMuon && uses_fsdp(), "sharding", "muon needs zero1 or none");
    const bool is_narrow = run_.optimizer_state != OptimizerState::kFp32;
    const bool can_narrow = run_.optimizer == Optimizer::kAdam && is_sharded();
    if (is_narrow && can_narrow) {
      const char* type = run_.optimizer_state == OptimizerState::kBf16 ? "bf16" : "fp8";
      draft_.add("--use-precision-aware-optimizer --exp-avg-dtype", type);
      draft_.add("--exp-avg-sq-dtype", type);
    }
    draft_.unsaid_if(is_narrow && !can_narrow, "optimizer_state", "only its sharded Adam keeps a narrow state");
  }

  void add_offload() {
    const Offload& offload = run_.offload;
    draft_.add_if(offload.optimizer, "--optimizer-cpu-offload");
    draft_.unsaid_if(offload.parameters || offload.gradients, "offload", "it cannot offload params or grads");
    if (!offload.activations) return;
    // The last layer's are needed again at once.
    draft_.add("--cpu-offloading-num-layers", model_.decoder_layers.size() - 1);
    draft_.refused_if(layout_.pp > 1, "offload", "offloading activations excludes a pipeline");
    draft_.refused_if(layout_.recompute != Recompute::kNone, "offload", "offloading activations excludes recompute");
    draft_.refused_if(software_.cuda_graphs == CudaGraphs::kPartial, "offload",
                      "offloading activations excludes partial CUDA graphs");
  }

  void add_kernels() {
    draft_.software_said.insert({"dropout", "fused_loss", "fused_accumulation", "clip_gradients"});
    draft_.add_if(!run_.fused_attention, "--attention-backend unfused");
    const char* dropout = software_.dropout ? "0.1" : "0";
    draft_.add("--hidden-dropout", dropout);
    draft_.add("--attention-dropout", dropout);
    draft_.add_if(software_.fused_loss, "--cross-entropy-loss-fusion");
    draft_.add_if(!software_.fused_accumulation, "--no-gradient-accumulation-fusion");
    draft_.add_if(!software_.clip_gradients, "--clip-grad 0");
  }

  void add_cuda_graphs() {
    draft_.software_said.insert("cuda_graphs");
    // Looking for a NaN would make the host wait inside the graph.
    draft_.add_if(software_.cuda_graphs == CudaGraphs::kFull,
                  "--cuda-graph-impl full_iteration --no-check-for-nan-in-loss-and-grad");
    if (software_.cuda_graphs != CudaGraphs::kPartial) return;
    draft_.add("--cuda-graph-impl", "transformer_engine");
    draft_.add_if(model_.experts > 0, "--cuda-graph-modules attn moe_router moe_preprocess");
    if (software_.expandable_segments) draft_.settings.env["NCCL_GRAPH_REGISTER"] = "0";
    draft_.refused_if(layout_.recompute == Recompute::kFull, "recompute", "partial CUDA graphs exclude full");
    draft_.refused_if(model_.experts > 0 && run_.recomputes(&RecomputedModules::moe), "recompute_modules",
                      "a graph of the router excludes recomputing moe");
  }

  // One queue to the GPU keeps a collective ahead of the GEMM that it should overlap. FSDP and overlapped experts need
  // several, and Blackwell no longer needs the trick.
  void add_connections() {
    const bool needs_order = (layout_.tp > 1 || layout_.cp > 1) && job_.sm_version < kBlackwellSm;
    const bool needs_several = uses_fsdp() || joins_passes();
    if (needs_order || needs_several) draft_.settings.env["CUDA_DEVICE_MAX_CONNECTIONS"] = needs_several ? "32" : "1";
  }

  const LaunchJob& job_;
  const TrainingRun& run_;
  const Transformer& model_;
  const Layout& layout_;
  const Software& software_;
  LaunchDraft draft_;
};

}  // namespace

LaunchDraft megatron_draft(const LaunchJob& job) { return MegatronWriter(job).write(); }

}  // namespace gradwire
