// Each shortcut of `flow` against `chunk`, on seeded cases that are checked to reach it.
#include <fmt/core.h>
#include <gmock/gmock.h>

#include <random>

#include "models/engine/extrapolation.h"
#include "models/engine/folding.h"
#include "models/engine/player.h"
#include "tests/bed.h"

namespace gradwire {
namespace {

using nccl::Algorithm;
using test::Bed;

template <class Value>
Value one_of(std::mt19937& random, std::initializer_list<Value> values) {
  return values.begin()[random() % values.size()];
}

std::string leaf_spine_cluster(std::mt19937& random, int nodes, int gpus, const char* routing) {
  const char* const rate = one_of(random, {"100Gb/s", "200Gb/s", "400Gb/s"});
  const int oversubscription = one_of(random, {1, 2});
  return fmt::format(R"({{"nodes": {}, "transport": "roce", "node": {{"gpu": "h100-sxm", "gpus": {}, "nics": {},
      "nic_rate": "{}"}}, "fabric": {{"kind": "leaf-spine", "nodes_per_leaf": 2, "routing": "{}", "oversubscription": {}}}}})",
                     nodes, gpus, gpus, rate, routing, oversubscription);
}

struct BothEngines {
  Cost flow;
  Cost chunk;

  // By how much flow is slower.
  double gap() const { return flow.time / chunk.time - 1; }
};

BothEngines cost_on_both(const std::string& cluster, Call call, Algorithm algorithm) {
  const auto cost_on = [&](EngineKind engine) {
    Bed bed(cluster, {}, {.engine = engine});
    Group group = bed.everyone();
    return bed.network.cost(group, call, nccl::Method{algorithm});
  };
  return {cost_on(EngineKind::kFlow), cost_on(EngineKind::kChunk)};
}

TEST(Shortcuts, AFoldedWiringIsSmallerAndTakesAsLong) {
  std::mt19937 random(1);
  for (const Algorithm algorithm : {Algorithm::kRing, Algorithm::kTree, Algorithm::kNvlsTree}) {
    for (int trial = 0; trial < 4; ++trial) {
      const std::string cluster = leaf_spine_cluster(random, one_of(random, {4, 6, 8}), 4, "adaptive");
      SCOPED_TRACE(cluster);
      // The chunk engine's wiring has every channel.
      Bed bed(cluster, {}, {.engine = EngineKind::kChunk});
      Group group = bed.everyone();
      const Call call{Op::kAllReduce, mebibytes(one_of(random, {4, 32, 96}))};
      const KernelPlan plan = bed.network.plan(group, call, bed.network.choose(group, call, nccl::Method{algorithm}));
      const Wiring small = folded(plan.wiring());
      EXPECT_LE(2 * small.workers.size(), plan.wiring().workers.size());
      EXPECT_NEAR(play_alone(small, plan.chunking) / play_alone(plan.wiring(), plan.chunking), 1, 1e-6);
    }
  }
}

// A tree whose links collide drifts for longer than is played, so it is held only to a closed form's 5%.
TEST(Shortcuts, SkippingPeriodsIsCloseToPlayingThemAll) {
  std::mt19937 random(2);
  for (const auto& [op, algorithm] :
       {std::pair(Op::kAllReduce, Algorithm::kRing), std::pair(Op::kBroadcast, Algorithm::kRing),
        std::pair(Op::kAllReduce, Algorithm::kTree), std::pair(Op::kSendRecv, Algorithm::kP2p)}) {
    for (int trial = 0; trial < 4; ++trial) {
      const std::string cluster =
          leaf_spine_cluster(random, one_of(random, {3, 4, 6}), 2, trial % 2 == 0 ? "ecmp" : "adaptive");
      SCOPED_TRACE(cluster);
      const BothEngines costs = cost_on_both(cluster, {op, mebibytes(one_of(random, {3000, 4096, 5000}))}, algorithm);
      EXPECT_TRUE(costs.flow.skipped_periods);
      EXPECT_FALSE(costs.chunk.skipped_periods);
      EXPECT_NEAR(costs.gap(), 0, algorithm == Algorithm::kTree ? 0.05 : 2e-4)
          << name_of(op) << ", " << name_of(algorithm);
    }
  }
}

// Hashing leaves little to fold, so that these are too large to play.
TEST(Shortcuts, TheClosedFormOfARingIsCloseToPlayingIt) {
  std::mt19937 random(3);
  for (int trial = 0; trial < 3; ++trial) {
    const std::string cluster = leaf_spine_cluster(random, one_of(random, {14, 16}), 8, "ecmp");
    SCOPED_TRACE(cluster);
    const BothEngines costs =
        cost_on_both(cluster, {Op::kAllReduce, mebibytes(one_of(random, {512, 1024}))}, Algorithm::kRing);
    EXPECT_TRUE(costs.flow.from_closed_form);
    EXPECT_FALSE(costs.chunk.from_closed_form);
    EXPECT_NEAR(costs.gap(), 0, 0.005);
  }
}

// A formula is worst where it is first used, so the rings on either side of the threshold are checked.
TEST(Shortcuts, ARingIsPlayedUpToTwentyThousandSlicesAndItsTimeDoesNotJumpThere) {
  std::mt19937 random(5);
  for (const Op op : {Op::kAllReduce, Op::kAllGather, Op::kReduceScatter}) {
    const std::string cluster = leaf_spine_cluster(random, one_of(random, {5, 6, 7}), 2, "ecmp");
    SCOPED_TRACE(cluster);
    Bed bed(cluster);
    Group group = bed.everyone();
    const Call call{op, gibibytes(1)};
    const KernelPlan plan =
        bed.network.plan(group, call, bed.network.choose(group, call, nccl::Method{Algorithm::kRing}));
    const Wiring wiring = folded(plan.wiring());
    const auto slices_in = [&](const Chunking& chunking) {
      return std::ssize(wiring.workers) * main_loop(wiring, chunking).iterations * chunking.slices;
    };
    Chunking under{.slices = 2, .slice = kibibytes(one_of(random, {256, 1024}))};
    Chunking over = under;
    ASSERT_LE(slices_in(under), 20'000);
    while (slices_in(over) <= 20'000) under.rounds = over.rounds++;
    const auto played = [&](const Chunking& chunking) {
      return play_and_extrapolate(wiring, chunking, {.skip_periods = false}, nullptr, 0);
    };
    ASSERT_TRUE(played(under));
    EXPECT_EQ(played(under)->time, play_alone(wiring, under));
    EXPECT_FALSE(played(over));
    EXPECT_NEAR(closed_form(wiring, over).time / play_alone(wiring, over), 1, 0.005) << name_of(op);
  }
}

// Trees that are too large to play are too slow to test, so these smaller ones are given to the formula directly.
TEST(Shortcuts, TheClosedFormOfATreeIsWithinFivePercentOfPlayingIt) {
  std::mt19937 random(4);
  for (const char* routing : {"ecmp", "adaptive", "ecmp"}) {
    const std::string cluster = leaf_spine_cluster(random, one_of(random, {5, 6}), 2, routing);
    Bed bed(cluster);
    Group group = bed.everyone();
    const Call call{Op::kAllReduce, mebibytes(one_of(random, {384, 512}))};
    const KernelPlan plan =
        bed.network.plan(group, call, bed.network.choose(group, call, nccl::Method{Algorithm::kTree}));
    const Wiring wiring = folded(plan.wiring());
    EXPECT_NEAR(closed_form(wiring, plan.chunking).time / play_alone(wiring, plan.chunking), 1, 0.05) << cluster;
  }
}

TEST(Shortcuts, TheClosedFormOfALongChainIsWithinFivePercentOfPlayingIt) {
  Bed bed(R"({"from": "gb200-nvl72", "nodes": 12, "nvlink_domain": 24})", {},
          {.nccl = {nccl::Settings::kNewestKnown, {{"NCCL_MAX_NCHANNELS", "16"}}}});
  Group group = bed.everyone();
  const Call call{Op::kAllReduce, mebibytes(128)};
  const KernelPlan plan =
      bed.network.plan(group, call, bed.network.choose(group, call, nccl::Method{Algorithm::kTree}));
  const Wiring wiring = folded(plan.wiring());
  EXPECT_NEAR(closed_form(wiring, plan.chunking).time / play_alone(wiring, plan.chunking), 1, 0.05);
}

TEST(Shortcuts, ATrainingStepTakesAsLongOnFlowAsOnChunk) {
  constexpr std::string_view kRun = R"({
    "cluster": {"nodes": 4, "transport": "roce", "node": {"gpu": "h100-sxm", "gpus": 4, "nics": 2, "nic_rate": "50Gb/s"},
                "fabric": {"kind": "leaf-spine", "nodes_per_leaf": 2, "oversubscription": 2}},
    "training": {"model": {"layers": 8, "hidden": 2048, "vocab": 8192}, "gpus": 16, "seq_len": 2048, "global_batch": 16,
                 "micro_batch": 1}})";
  const std::vector<test::Changes> layouts{{"training.tp=2", "training.pp=2", "training.sharding=none"},
                                           {"training.tp=4", "training.pp=2", "training.vpp=2"},
                                           {"training.tp=1", "training.pp=1", "training.sharding=zero3"}};
  for (test::Changes changes : layouts) {
    const std::string layout = changes.front();
    const Json flow = test::run(kRun, changes).at("training");
    changes.emplace_back("engine=chunk");
    const Json chunk = test::run(kRun, changes);
    EXPECT_EQ(chunk.at("folding").at("simulated_ranks"), 16) << layout;
    const double on_chunk = chunk.at("training").at("step_s");
    const double on_flow = flow.at("step_s");
    // Otherwise any two models of the network would agree.
    EXPECT_LT(flow.at("breakdown_s").at("compute").get<double>(), 0.3 * on_flow) << layout;
    EXPECT_NEAR(on_flow / on_chunk, 1, 0.005) << layout;
  }
}

}  // namespace
}  // namespace gradwire
