#include "workloads/training/schedule.h"

#include <algorithm>

#include "sim/error.h"
#include "workloads/training/dual_pipe.h"
#include "workloads/training/expert_overlap.h"

namespace gradwire {
namespace {

using PassKind = ScheduledPass::Kind;

// Megatron's default. A stage warms up with some forward passes, then takes turns between a forward and a backward
// one, and ends with the backward passes that are left. Virtual stage v is on stage v mod pp.
class OneForwardOneBackward : public PipelineSchedule {
 public:
  explicit OneForwardOneBackward(const Layout& layout, bool joins_passes = false)
      : pp_(layout.pp), vpp_(layout.vpp), joins_passes_(joins_passes) {}

  std::optional<LayoutRefusal> refusal(const TrainingRun& /*run*/) const override {
    if (vpp_ > 1 && pp_ == 1) return LayoutRefusal{"vpp", "interleaving needs a pipeline; use 1, or raise pp"};
    return {};
  }

  int virtual_stages() const override { return pp_ * vpp_; }
  int directions() const override { return 1; }

  std::vector<ChunkPlace> chunks_on(int stage) const override {
    precondition(stage >= 0 && stage < pp_, "the stage is in the pipeline");
    std::vector<ChunkPlace> chunks;
    chunks.reserve(vpp_);
    for (int virtual_stage = stage; virtual_stage < virtual_stages(); virtual_stage += pp_) {
      ChunkPlace& chunk = chunks.emplace_back(ChunkPlace{virtual_stage});
      if (virtual_stage > 0) chunk.previous_stage = (virtual_stage - 1) % pp_;
      if (virtual_stage + 1 < virtual_stages()) chunk.next_stage = (virtual_stage + 1) % pp_;
    }
    return chunks;
  }

  int micro_batches_per_chunk(int micro_batches) const override { return micro_batches; }

  std::vector<ScheduledPass> passes(int stage, int micro_batches) const override {
    const std::vector<ScheduledPass> forward = forward_passes(micro_batches);
    const int count = static_cast<int>(forward.size());
    // A backward pass that runs with a forward one cannot wait for it, so that takes one more.
    const int ahead = warm_up_passes(stage, micro_batches) + (joins_passes_ ? 1 : 0);
    std::vector<ScheduledPass> order;
    order.reserve(2 * forward.size());
    for (int next = 0; next < count + ahead; ++next) {
      if (next < count) order.push_back(forward[next]);
      if (next < ahead) continue;
      if (next < count) order.back().joins_next = joins_passes_;
      // Backward passes come in the same order, but meet the chunks from the other end.
      const ScheduledPass& mirrored = forward[next - ahead];
      order.push_back({PassKind::kBackward, vpp_ - 1 - mirrored.model_chunk, mirrored.micro_batch});
    }
    return order;
  }

  bool defers_weight_gradients() const override { return false; }
  // Megatron overlaps them only when it interleaves.
  bool can_overlap_sends() const override { return false; }

  // The pattern repeats once the pipeline is full, so three of the largest groups show all of it. From 4 pp on, they
  // would be regrouped into four smaller ones.
  int micro_batches_to_peak(int micro_batches) const override {
    const int most_in_three_groups = 4 * pp_ - 1;
    if (micro_batches <= most_in_three_groups) return micro_batches;
    return std::min(3 * largest_group(micro_batches), most_in_three_groups);
  }

  // It is in its stride once it has been filled and emptied.
  std::optional<int> micro_batches_to_settle() const override { return 2 * std::max(2, pp_); }

  // A stage cannot start until a micro-batch has come forward through all earlier stages, and the step cannot end
  // until its last one has gone back through them. With equal stages the last is idle for (pp - 1) (F + B).
  std::vector<double> least_bubbles(std::span<const FirstChunkSeconds> first_chunks) const override {
    std::vector<double> delays(pp_, kUnlimited);
    for (const FirstChunkSeconds& chunk : first_chunks) {
      delays.at(chunk.stage) = std::min(delays.at(chunk.stage), delay_to_later_stages(chunk));
    }
    std::vector<double> bubbles(pp_);
    for (int stage = 1; stage < pp_; ++stage) bubbles[stage] = bubbles[stage - 1] + delays[stage - 1];
    return bubbles;
  }

 protected:
  int stages_after(int stage) const { return pp_ - 1 - stage; }
  int model_chunks() const { return vpp_; }
  int largest_group(int micro_batches) const {
    return static_cast<int>(ceil_div(micro_batches, group_count(micro_batches)));
  }

 private:
  // Enough to give each later stage one micro-batch.
  virtual int warm_up_passes(int stage, int /*micro_batches*/) const { return stages_after(stage); }
  virtual double delay_to_later_stages(const FirstChunkSeconds& chunk) const { return chunk.forward + chunk.backward; }

  // Micro-batches go through the chunks in groups of at least pp, which keeps every stage busy.
  int group_count(int micro_batches) const { return std::max(1, micro_batches / pp_); }

  std::vector<ScheduledPass> forward_passes(int micro_batches) const {
    precondition(micro_batches > 0, "a step has a micro-batch");
    const int groups = group_count(micro_batches);
    const auto start_of = [&](int64_t group) { return static_cast<int>(group * micro_batches / groups); };
    std::vector<ScheduledPass> forward;
    forward.reserve(static_cast<size_t>(micro_batches) * vpp_);
    for (int group = 0; group < groups; ++group) {
      for (int chunk = 0; chunk < vpp_; ++chunk) {
        for (int i = start_of(group); i < start_of(group + 1); ++i) forward.push_back({PassKind::kForward, chunk, i});
      }
    }
    return forward;
  }

  int pp_;
  int vpp_;
  bool joins_passes_;
};

// The same with several model chunks on each stage (Narayanan et al., 2021), which divides the bubble by their number.
class InterleavedOneForwardOneBackward : public OneForwardOneBackward {
 public:
  using OneForwardOneBackward::OneForwardOneBackward;

  bool can_overlap_sends() const override { return true; }
  // It can take far longer than a pipeline's filling and emptying.
  std::optional<int> micro_batches_to_settle() const override { return {}; }

 private:
  // The first group goes through all chunks but the last. Its first micro-batch then has each later stage to pass,
  // there and back.
  int warm_up_passes(int stage, int micro_batches) const override {
    return (model_chunks() - 1) * largest_group(micro_batches) + 2 * stages_after(stage);
  }
};

// ZB-H1 of Qi et al. (2024): 1F1B in which stage s puts off each weight gradient by s micro-batches. They then fill
// the time in which it would wait for the pipeline to empty.
class ZeroBubble : public OneForwardOneBackward {
 public:
  using OneForwardOneBackward::OneForwardOneBackward;

  std::optional<LayoutRefusal> refusal(const TrainingRun& run) const override {
    if (auto reason = OneForwardOneBackward::refusal(run)) return reason;
    if (model_chunks() == 1 && !run.shards_gradients()) return {};
    return LayoutRefusal{"schedule", "needs vpp 1, and sharding none or zero1; use those, or 1f1b"};
  }

  std::vector<ScheduledPass> passes(int stage, int micro_batches) const override {
    precondition(model_chunks() == 1, "the zero-bubble schedule has one model chunk on each stage");
    std::vector<ScheduledPass> order;
    int finished = 0;
    const auto finish_until = [&](int count) {
      while (finished < count) order.push_back({PassKind::kWeightGradients, 0, finished++});
    };
    for (const ScheduledPass& pass : OneForwardOneBackward::passes(stage, micro_batches)) {
      if (pass.kind == PassKind::kForward) {
        order.push_back(pass);
      } else {
        order.push_back({PassKind::kInputGradients, 0, pass.micro_batch});
        finish_until(pass.micro_batch + 1 - stage);
      }
    }
    finish_until(micro_batches);
    return order;
  }

  bool defers_weight_gradients() const override { return true; }
  bool can_overlap_sends() const override { return true; }

 private:
  // Only the filling is sure to be idle.
  double delay_to_later_stages(const FirstChunkSeconds& chunk) const override { return chunk.forward; }
};

}  // namespace

std::unique_ptr<const PipelineSchedule> schedule_of(const Layout& layout) {
  precondition(layout.pp > 0 && layout.vpp > 0, "a pipeline has a stage, and a stage a model chunk");
  if (layout.schedule == Schedule::kZeroBubble) return std::make_unique<ZeroBubble>(layout);
  if (layout.schedule != Schedule::kOneForwardOneBackward) return dual_pipe_schedule(layout);
  if (layout.vpp > 1) return std::make_unique<InterleavedOneForwardOneBackward>(layout);
  return std::make_unique<OneForwardOneBackward>(layout);
}

std::unique_ptr<const PipelineSchedule> schedule_of(const TrainingRun& run) {
  const Layout& layout = run.layout;
  if (layout.schedule != Schedule::kOneForwardOneBackward || !overlaps_experts(run)) return schedule_of(layout);
  if (layout.vpp > 1) return std::make_unique<InterleavedOneForwardOneBackward>(layout, /*joins_passes=*/true);
  return std::make_unique<OneForwardOneBackward>(layout, /*joins_passes=*/true);
}

}  // namespace gradwire
