#include "workloads/training/schedule.h"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <tuple>

namespace gradwire {
namespace {

using Kind = ScheduledPass::Kind;

// Of the whole model over pp, so that a stage takes as long whatever its number of chunks.
constexpr double kForwardTime = 6;
constexpr double kInputGradientTime = 9;
constexpr double kWeightGradientTime = 3;

// Plays a step with free transfers, knowing only what PipelineSchedule says.
class PlayedPipeline {
 public:
  PlayedPipeline(const Layout& layout, int micro_batches) : schedule_(schedule_of(layout)), clocks_(layout.pp) {
    std::vector<std::vector<ScheduledPass>> left(layout.pp);
    for (int stage = 0; stage < layout.pp; ++stage) {
      left[stage] = schedule_->passes(stage, micro_batches);
      std::ranges::reverse(left[stage]);
    }
    for (bool moved = true; moved;) {
      moved = false;
      for (int stage = 0; stage < layout.pp; ++stage) {
        for (; !left[stage].empty() && try_pass(stage, left[stage].back()); moved = true) left[stage].pop_back();
      }
    }
    for (const auto& passes : left) EXPECT_TRUE(passes.empty()) << "deadlock";
  }

  double step_time() const { return std::ranges::max(clocks_); }
  int count(Kind kind) const {
    return std::ranges::count_if(ends_, [&](const auto& end) { return std::get<Kind>(end.first) == kind; });
  }

 private:
  using Key = std::tuple<Kind, int, int>;  // With the virtual stage and the micro-batch.

  std::optional<Key> needed_by(const ScheduledPass& pass, const ChunkPlace& place) const {
    const int here = place.virtual_stage;
    if (pass.kind == Kind::kWeightGradients) return Key{Kind::kInputGradients, here, pass.micro_batch};
    if (pass.kind != Kind::kForward) {
      return place.next_stage ? Key{pass.kind, here + 1, pass.micro_batch}
                              : Key{Kind::kForward, here, pass.micro_batch};
    }
    if (place.previous_stage) return Key{Kind::kForward, here - 1, pass.micro_batch};
    return {};
  }

  bool try_pass(int stage, const ScheduledPass& pass) {
    const std::vector<ChunkPlace> chunks = schedule_->chunks_on(stage);
    const ChunkPlace& place = chunks.at(pass.model_chunk);
    if (const std::optional<Key> needed = needed_by(pass, place)) {
      if (!ends_.contains(*needed)) return false;
      clocks_[stage] = std::max(clocks_[stage], ends_.at(*needed));
    }
    const std::map<Kind, double> times{{Kind::kForward, kForwardTime},
                                       {Kind::kBackward, kInputGradientTime + kWeightGradientTime},
                                       {Kind::kInputGradients, kInputGradientTime},
                                       {Kind::kWeightGradients, kWeightGradientTime}};
    clocks_[stage] += times.at(pass.kind) / chunks.size();
    EXPECT_TRUE(ends_.try_emplace({pass.kind, place.virtual_stage, pass.micro_batch}, clocks_[stage]).second);
    return true;
  }

  std::unique_ptr<const PipelineSchedule> schedule_;
  std::vector<double> clocks_;
  std::map<Key, double> ends_;
};

std::vector<Layout> pipeline_layouts() {
  std::vector<Layout> layouts;
  for (const int pp : {2, 3, 4}) {
    for (const int vpp : {1, 2, 3}) layouts.push_back({.pp = pp, .vpp = vpp});
    layouts.push_back({.pp = pp, .schedule = Schedule::kZeroBubble});
  }
  return layouts;
}

std::string describe(const Layout& layout, int micro_batches) {
  return fmt::format("pp {}, vpp {}, schedule {}, {} micro-batches", layout.pp, layout.vpp,
                     static_cast<int>(layout.schedule), micro_batches);
}

int most_in_flight(const PipelineSchedule& schedule, int stage, int micro_batches) {
  int live = 0;
  int most = 0;
  for (const ScheduledPass& pass : schedule.passes(stage, micro_batches)) {
    if (pass.kind == Kind::kForward) most = std::max(most, ++live);
    if (pass.frees_activations()) --live;
  }
  return most;
}

TEST(PipelineSchedule, NeighboursHoldTheNextAndThePreviousVirtualStage) {
  for (const Layout& layout : pipeline_layouts()) {
    const auto schedule = schedule_of(layout);
    std::map<int, std::optional<int>> stage_of;
    for (int stage = 0; stage < layout.pp; ++stage) {
      for (const ChunkPlace& chunk : schedule->chunks_on(stage)) stage_of[chunk.virtual_stage] = stage;
    }
    EXPECT_EQ(std::ssize(stage_of), schedule->virtual_stages());
    for (int stage = 0; stage < layout.pp; ++stage) {
      for (const ChunkPlace& chunk : schedule->chunks_on(stage)) {
        EXPECT_EQ(chunk.previous_stage, stage_of[chunk.virtual_stage - 1]);
        EXPECT_EQ(chunk.next_stage, stage_of[chunk.virtual_stage + 1]);
      }
    }
  }
}

TEST(PipelineSchedule, EveryPassRunsOnceAndNoStepBeatsTheLeastBubble) {
  const double backward_time = kInputGradientTime + kWeightGradientTime;
  for (const Layout& layout : pipeline_layouts()) {
    const auto schedule = schedule_of(layout);
    std::vector<FirstChunkSeconds> first_chunks(layout.pp);
    for (int stage = 0; stage < layout.pp; ++stage) {
      first_chunks[stage] = {stage, kForwardTime / layout.vpp, backward_time / layout.vpp};
    }
    const double least_bubble = std::ranges::max(schedule->least_bubbles(first_chunks));
    for (int micro_batches = 1; micro_batches <= 13; ++micro_batches) {
      SCOPED_TRACE(describe(layout, micro_batches));
      const PlayedPipeline played(layout, micro_batches);
      const int passes = micro_batches * schedule->virtual_stages();
      EXPECT_EQ(played.count(Kind::kForward), passes);
      EXPECT_EQ(played.count(schedule->defers_weight_gradients() ? Kind::kWeightGradients : Kind::kBackward), passes);
      EXPECT_GE(played.step_time(), micro_batches * (kForwardTime + backward_time) + least_bubble);
    }
  }
}

// Narayanan et al. (2021) for 1F1B, and Qi et al. (2024) for ZB-H1.
TEST(PipelineSchedule, BubblesAreThePublishedOnes) {
  const double whole = kForwardTime + kInputGradientTime + kWeightGradientTime;
  for (const Layout& layout : pipeline_layouts()) {
    const int micro_batches = 3 * layout.pp;
    const double each = layout.schedule == Schedule::kZeroBubble ? whole - 2 * kWeightGradientTime : whole / layout.vpp;
    EXPECT_EQ(PlayedPipeline(layout, micro_batches).step_time(), micro_batches * whole + (layout.pp - 1) * each)
        << describe(layout, micro_batches);
  }
}

TEST(PipelineSchedule, AShortenedStepHasAsManyMicroBatchesInFlight) {
  for (const Layout& layout : pipeline_layouts()) {
    const auto schedule = schedule_of(layout);
    for (int micro_batches = 1; micro_batches <= 40; ++micro_batches) {
      for (int stage = 0; stage < layout.pp; ++stage) {
        EXPECT_EQ(most_in_flight(*schedule, stage, schedule->micro_batches_to_peak(micro_batches)),
                  most_in_flight(*schedule, stage, micro_batches))
            << describe(layout, micro_batches);
      }
    }
  }
  // Each stage of 1F1B holds one micro-batch for itself and one for each later stage.
  EXPECT_EQ(most_in_flight(*schedule_of({.pp = 4}), 1, 16), 3);
}

}  // namespace
}  // namespace gradwire
