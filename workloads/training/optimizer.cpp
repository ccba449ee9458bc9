#include "workloads/training/optimizer.h"

#include <algorithm>
#include <array>

#include "workloads/training/layers/operators.h"

namespace gradwire {
namespace {

double moment_bytes(const TrainingRun& run) {
  constexpr std::array kBytes{4.0, 2.0, 1.0};
  return kBytes.at(static_cast<size_t>(run.optimizer_state));
}

// The stage's embedding tables, which Muon leaves to Adam.
double table_parameters(const TrainingRun& run, const Stage& stage) {
  const auto* model = std::get_if<Transformer>(&run.model);
  if (model == nullptr || run.lora_rank > 0) return 0;
  const bool holds_last =
      std::ranges::any_of(stage.chunks, [](const ModelChunk& chunk) { return !chunk.place.next_stage; });
  const bool has_output_table = holds_last && (!model->tied_embeddings || run.layout.pp > 1);
  const int tables = (stage.holds(0) ? 1 : 0) + (has_output_table ? 1 : 0);
  return 1.0 * tables * model->vocab * model->hidden / run.layout.tp;
}

MemoryTraffic traffic_per_parameter(const TrainingRun& run, const Stage& stage) {
  const Tensor gradient{1, run.gradient_bytes()};
  const Tensor weight{1, run.weight_bytes()};
  const bool has_master = run.master_weight_bytes() > 0;
  const Tensor updated = has_master ? weight.widened() : weight;
  const Tensor moments{1, optimizer_state_bytes(run, stage)};
  MemoryTraffic traffic = reads(gradient) + rewrites(updated) + rewrites(moments);
  if (!run.software.fused_optimizer && !run.offload.updates_on_host()) {
    // PyTorch's foreach kernels sweep the weights once more for their decay, and SGD's momentum to apply it.
    traffic = traffic + rewrites(updated) + reads(moments);
    // Adam decays its second moment apart, reads the gradient again, and makes the denominator in three steps.
    const Tensor second{1, moment_bytes(run)};
    if (run.optimizer == Optimizer::kAdam) traffic = traffic + reads(gradient) + rewrites(second) * 4;
  }
  if (run.software.clip_gradients) traffic = traffic + reads(gradient) + rewrites(gradient);
  return has_master ? traffic + reads(updated) + writes(weight) : traffic;
}

// Muon orthogonalises each m x n update, m <= n, by five Newton-Schulz steps: A = X X', B = A A and X = B X. Its time
// for each parameter is taken from a matrix as narrow as most of them.
Duration orthogonalization_time(double parameters, int64_t narrow, int64_t wide, const TrainingRun& run,
                                const KernelModel& kernels) {
  constexpr int kSteps = 5;
  const MathFormat format = run.plain_format(kernels.gpu());
  const Duration step = kernels.gemm({narrow, narrow, wide, 1, format}) +
                        kernels.gemm({narrow, narrow, narrow, 1, format}) +
                        kernels.gemm({narrow, wide, narrow, 1, format});
  return step * (kSteps * parameters / narrow / wide);
}

Duration muon_time(const TrainingRun& run, const Stage& stage, const KernelModel& kernels) {
  const auto* model = std::get_if<Transformer>(&run.model);
  if (model == nullptr || run.optimizer != Optimizer::kMuon || run.lora_rank > 0) return {};
  constexpr int64_t kUsualAspect = 3;  // Between attention's square matrices and an MLP's.
  const double dense =
      stage.own_share({.dense = std::max(0.0, stage.parameters.dense - table_parameters(run, stage))}, run);
  Duration time = orthogonalization_time(dense, model->hidden, kUsualAspect * model->hidden, run, kernels);
  for (const TransformerLayer& layer : model->decoder_layers) {
    const auto* mixture = std::get_if<MixtureOfExperts>(&layer.feed_forward);
    if (mixture == nullptr) continue;
    const auto [narrow, wide] = std::minmax(mixture->expert.width, model->hidden);
    return time + orthogonalization_time(stage.own_share({.expert = stage.parameters.expert}, run), narrow, wide, run,
                                         kernels);
  }
  return time;
}

}  // namespace

double optimizer_state_bytes(const TrainingRun& run, const Stage& stage) {
  double moments = run.optimizer == Optimizer::kAdam ? 2 : 1;
  if (run.optimizer == Optimizer::kMuon && stage.parameters.total() > 0)
    moments += table_parameters(run, stage) / stage.parameters.total();
  return moments * moment_bytes(run);
}

// Adam's foreach kernels make all denominators at once.
double optimizer_scratch_bytes(const TrainingRun& run, const Stage& stage) {
  if (run.software.fused_optimizer || run.optimizer != Optimizer::kAdam || run.offload.updates_on_host()) return 0;
  return stage.own_parameters(run) * moment_bytes(run);
}

Duration optimizer_step_time(const TrainingRun& run, const Stage& stage, const KernelModel& kernels) {
  const double parameters = stage.own_parameters(run);
  const double bytes = parameters * traffic_per_parameter(run, stage).bytes;
  if (run.offload.updates_on_host()) {
    return seconds(bytes / kernels.constants().rate("software.host_update_rate").count()) +
           muon_time(run, stage, kernels);
  }
  const bool clears_gradients = run.software.gradient_buffers && !run.shards_gradients();
  const double cleared = clears_gradients ? run.trained(stage.parameters).total() * run.gradient_bytes() : 0;
  const Duration moving =
      kernels.memory_bound(bytes / kernels.constants().number("software.elementwise_efficiency") + cleared);
  // With narrow state, Adam's divisions and its root take longer than its bytes: as long as three indexed kernels.
  constexpr int kAdamIndexedKernels = 3;
  const Duration arithmetic =
      run.optimizer == Optimizer::kAdam ? kernels.index_bound(kAdamIndexedKernels * parameters) : Duration();
  return std::max(moving, arithmetic) + muon_time(run, stage, kernels);
}

}  // namespace gradwire
