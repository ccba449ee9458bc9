#include "workloads/training/dual_pipe.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <queue>

#include "sim/error.h"

namespace gradwire {
namespace {

// Lists the passes of a stage that has two model chunks. Chunk 0 is the one that work reaches first.
class DualPipeOrder {
 public:
  // The stage is `depth` stages from its end of the pipeline, and `inner` more lie between it and the middle. The eight
  // phases are those of deepseek-ai/DualPipe.
  DualPipeOrder(int depth, int inner, int micro_batches_per_chunk) {
    for (int i = 0; i < 2 * inner; ++i) forward(0);
    for (int i = 0; i <= depth; ++i) {
      forward(0);
      forward(1);
    }
    for (int i = 0; i < inner; ++i) {
      backward(1, /*defers=*/true);
      weight_gradients();
      forward(1);
    }
    for (int i = 0; i < micro_batches_per_chunk - 2 * inner - depth - 1; ++i) {
      // In the middle, the first backward pass's gradient comes later than the forward pass's input.
      forward_and_backward(0, /*joined=*/i > 0 || inner > 0);
      forward_and_backward(1);
    }
    for (int i = 0; i < inner; ++i) {
      backward(1);
      forward_and_backward(1);
    }
    // The later half of these put off their weight gradients.
    for (int i = 0; i < 2 * (depth + 1); ++i) backward(1 - i % 2, /*defers=*/i > depth);
    for (int i = 0; i < inner; ++i) {
      weight_gradients();
      backward(0, /*defers=*/true);
    }
    while (!deferred_.empty()) weight_gradients();
  }

  std::vector<ScheduledPass> passes;

 private:
  using Kind = ScheduledPass::Kind;

  void forward(int chunk, bool joins_next = false) {
    passes.push_back({Kind::kForward, chunk, forwards_.at(chunk)++, joins_next});
  }

  void backward(int chunk, bool defers = false) {
    const int micro_batch = backwards_.at(chunk)++;
    passes.push_back({defers ? Kind::kInputGradients : Kind::kBackward, chunk, micro_batch});
    if (defers) deferred_.push({Kind::kWeightGradients, chunk, micro_batch});
  }

  void forward_and_backward(int forward_chunk, bool joined = true) {
    forward(forward_chunk, joined);
    backward(1 - forward_chunk);
  }

  void weight_gradients() {
    passes.push_back(deferred_.front());
    deferred_.pop();
  }

  std::array<int, 2> forwards_{};
  std::array<int, 2> backwards_{};
  std::queue<ScheduledPass> deferred_;
};

// The model is cut into an even number of virtual stages, and a stage holds two that lie equally far from its ends.
// Work goes through one down the pipeline, in direction 0, and through the other up.
class TwoWayPipeline : public PipelineSchedule {
 public:
  TwoWayPipeline(int pp, int virtual_stages) : pp_(pp), virtual_stages_(virtual_stages) {}

  std::optional<LayoutRefusal> refusal(const TrainingRun& run) const override {
    const Layout& layout = run.layout;
    if (pp_ == 1 || virtual_stages_ % 2 != 0) {
      return LayoutRefusal{"pp", copies() > 1 ? "dualpipe needs an even number of stages"
                                              : "dualpipe-v needs a pipeline; use 2 or more"};
    }
    if (layout.vpp > 1 || run.shards_gradients())
      return LayoutRefusal{"schedule",
                           "places two model chunks on each stage itself, and needs vpp 1, and sharding none or zero1; "
                           "use those, or 1f1b"};
    if (virtual_stages_ > layer_count(run.model) + 2)
      return LayoutRefusal{"pp", fmt::format("{} layers cannot fill {} model chunks; lower it", layer_count(run.model),
                                             virtual_stages_)};
    // The run's own checks say what is wrong if the batch does not divide among the replicas.
    const int64_t round = run.dp() * layout.micro_batch;
    if (round == 0 || run.global_batch % round != 0) return {};
    const int64_t enough = std::max<int64_t>(virtual_stages_, ceil_div(run.micro_batches(), copies())) * copies();
    if (run.micro_batches() == enough) return {};
    return LayoutRefusal{
        "global_batch",
        fmt::format("makes {} micro-batches a step, and this schedule needs {}at least {}; use {}", run.micro_batches(),
                    copies() > 1 ? "an even number, and " : "", virtual_stages_ * copies(), enough * round)};
  }

  int virtual_stages() const override { return virtual_stages_; }
  int copies() const override { return 2 * pp_ / virtual_stages_; }
  int directions() const override { return 2; }

  std::vector<ChunkPlace> chunks_on(int stage) const override {
    precondition(stage >= 0 && stage < pp_, "the stage is in the pipeline");
    const std::optional<int> above = stage > 0 ? std::optional(stage - 1) : std::nullopt;
    const std::optional<int> below = stage + 1 < pp_ ? std::optional(stage + 1) : std::nullopt;
    const ChunkPlace down{stage, above, below, 0};
    const ChunkPlace up{virtual_stages_ - 1 - stage, below, above, 1};
    return stage == depth_of(stage) ? std::vector{down, up} : std::vector{up, down};
  }

  int micro_batches_per_chunk(int micro_batches) const override { return micro_batches / copies(); }

  std::vector<ScheduledPass> passes(int stage, int micro_batches) const override {
    precondition(micro_batches_per_chunk(micro_batches) >= virtual_stages_, "the micro-batches fill the pipeline");
    const int depth = depth_of(stage);
    return DualPipeOrder(depth, virtual_stages_ / 2 - depth - 1, micro_batches_per_chunk(micro_batches)).passes;
  }

  bool defers_weight_gradients() const override { return true; }
  bool can_overlap_sends() const override { return true; }
  // Further micro-batches only repeat the steady phase.
  int micro_batches_to_peak(int /*micro_batches*/) const override { return virtual_stages_ * copies(); }
  std::optional<int> micro_batches_to_settle() const override { return 4 * pp_; }

  // A stage cannot start until a micro-batch has come forward from its end of the pipeline.
  std::vector<double> least_bubbles(std::span<const FirstChunkSeconds> first_chunks) const override {
    std::vector<double> delays(virtual_stages_ / 2, kUnlimited);
    for (const FirstChunkSeconds& chunk : first_chunks) {
      double& delay = delays.at(depth_of(chunk.stage));
      delay = std::min(delay, chunk.forward);
    }
    std::vector<double> bubbles(pp_);
    for (int stage = 0; stage < pp_; ++stage)
      bubbles[stage] = std::reduce(delays.begin(), delays.begin() + depth_of(stage));
    return bubbles;
  }

 private:
  int depth_of(int stage) const { return std::min(stage, virtual_stages_ - 1 - stage); }

  int pp_;
  int virtual_stages_;
};

}  // namespace

// DualPipe has two copies of the model, and feeds half of the micro-batches in at each end. DualPipe-V is one half of
// that: it has one copy, and every micro-batch goes down the pipeline and back up.
std::unique_ptr<const PipelineSchedule> dual_pipe_schedule(const Layout& layout) {
  return std::make_unique<TwoWayPipeline>(layout.pp,
                                          layout.schedule == Schedule::kDualPipe ? layout.pp : 2 * layout.pp);
}

}  // namespace gradwire
