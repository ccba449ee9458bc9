#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <tuple>

#include "workloads/training/schedule.h"

namespace gradwire {
namespace {

// Plays a step with free transfers. Joined passes start when both can, and end together.
class JoinedPipeline {
 public:
  static constexpr double kForward = 6;
  static constexpr double kBackward = 12;
  static constexpr double kWeights = 6;  // The published bubble takes F, W and the rest of B to be alike.

  JoinedPipeline(const PipelineSchedule& schedule, int pp, int micro_batches) : schedule_(schedule), clocks_(pp) {
    std::vector<size_t> next(pp);
    for (bool moved = true; moved;) {
      moved = false;
      for (int stage = 0; stage < pp; ++stage) {
        const std::vector<ScheduledPass> passes = schedule.passes(stage, micro_batches);
        while (next[stage] < passes.size()) {
          const size_t count = passes[next[stage]].joins_next ? 2 : 1;
          if (!try_passes(stage, std::span(passes).subspan(next[stage], count))) break;
          next[stage] += count;
          moved = true;
        }
      }
    }
  }

  double step_time() const { return std::ranges::max(clocks_); }
  int finished_backward_passes() const { return freed_; }

 private:
  using Kind = ScheduledPass::Kind;
  using Key =
      std::tuple<bool, int, int, int>;  // Whether forward, the model's copy, the virtual stage, the micro-batch.

  Key key_of(bool is_forward, const ChunkPlace& place, int offset, int micro_batch) const {
    return {is_forward, schedule_.copies() > 1 ? place.direction : 0, place.virtual_stage + offset, micro_batch};
  }

  std::optional<Key> needed_by(const ScheduledPass& pass, const ChunkPlace& place) const {
    if (pass.kind == Kind::kWeightGradients) return key_of(false, place, 0, pass.micro_batch);
    if (pass.kind == Kind::kForward)
      return place.virtual_stage > 0 ? std::optional(key_of(true, place, -1, pass.micro_batch)) : std::nullopt;
    const bool is_last = place.virtual_stage + 1 == schedule_.virtual_stages();
    return key_of(is_last, place, is_last ? 0 : 1, pass.micro_batch);
  }

  bool try_passes(int stage, std::span<const ScheduledPass> passes) {
    const std::vector<ChunkPlace> chunks = schedule_.chunks_on(stage);
    const std::map<Kind, double> times{{Kind::kForward, kForward},
                                       {Kind::kBackward, kBackward},
                                       {Kind::kInputGradients, kBackward - kWeights},
                                       {Kind::kWeightGradients, kWeights}};
    double start = clocks_[stage];
    double time = 0;
    for (const ScheduledPass& pass : passes) {
      const std::optional<Key> needed = needed_by(pass, chunks[pass.model_chunk]);
      if (needed && !ends_.contains(*needed)) return false;
      if (needed) start = std::max(start, ends_.at(*needed));
      time += times.at(pass.kind);
    }
    clocks_[stage] = start + time;
    for (const ScheduledPass& pass : passes) {
      if (pass.frees_activations()) ++freed_;
      if (pass.kind != Kind::kWeightGradients)
        ends_[key_of(pass.kind == Kind::kForward, chunks[pass.model_chunk], 0, pass.micro_batch)] = clocks_[stage];
    }
    return true;
  }

  const PipelineSchedule& schedule_;
  std::vector<double> clocks_;
  std::map<Key, double> ends_;
  int freed_ = 0;
};

int most_live_chunks(const PipelineSchedule& schedule, int stage, int micro_batches) {
  int live = 0;
  int most = 0;
  for (const ScheduledPass& pass : schedule.passes(stage, micro_batches)) {
    if (pass.kind == ScheduledPass::Kind::kForward) most = std::max(most, ++live);
    if (pass.frees_activations()) --live;
  }
  return most;
}

// The table of deepseek-ai/DualPipe, for P stages: a bubble of (P/2 - 1)(F&B + B - 3W), and P + 1 live micro-batches.
TEST(DualPipe, HasThePublishedBubbleAndActivations) {
  using Played = JoinedPipeline;
  for (const int stages : {4, 8, 16}) {
    for (const Layout& layout : {Layout{.pp = stages, .schedule = Schedule::kDualPipe},
                                 Layout{.pp = stages / 2, .schedule = Schedule::kDualPipeV}}) {
      const auto schedule = schedule_of(layout);
      const int micro_batches = 3 * stages * schedule->copies();
      const Played played(*schedule, layout.pp, micro_batches);
      ASSERT_EQ(played.finished_backward_passes(), micro_batches * stages);
      const double pair = Played::kForward + Played::kBackward;
      const double bubble = played.step_time() - pair * micro_batches * stages / layout.pp;
      EXPECT_EQ(bubble, (stages / 2.0 - 1) * (pair + Played::kBackward - 3 * Played::kWeights)) << stages;
      for (int stage = 0; stage < layout.pp; ++stage) {
        EXPECT_EQ(most_live_chunks(*schedule, stage, micro_batches), stages + 1);
        EXPECT_EQ(most_live_chunks(*schedule, stage, schedule->micro_batches_to_peak(micro_batches)), stages + 1);
      }
    }
  }
}

TEST(ExpertOverlap, JoinedPassesNeverDeadlock) {
  for (const auto& [pp, vpp] : {std::pair{1, 1}, {2, 2}, {3, 2}, {4, 3}, {8, 2}}) {
    for (int micro_batches = 2; micro_batches <= 26; ++micro_batches) {
      TrainingRun run{
          .gpus = 2 * pp, .global_batch = int64_t{2} * micro_batches, .layout = {.pp = pp, .vpp = vpp, .ep = 2}};
      run.software.overlap_experts = true;
      const auto schedule = schedule_of(run);
      EXPECT_EQ(JoinedPipeline(*schedule, pp, micro_batches).finished_backward_passes(), micro_batches * pp * vpp)
          << pp << " " << vpp << " " << micro_batches;
      if (pp == 1) {
        EXPECT_EQ(std::ranges::count(schedule->passes(0, micro_batches), true, &ScheduledPass::joins_next),
                  micro_batches - 1);
      }
    }
  }
}

}  // namespace
}  // namespace gradwire
