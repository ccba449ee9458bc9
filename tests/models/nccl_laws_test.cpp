// What must hold of any collective, on seeded random clusters.
#include <fmt/core.h>
#include <gmock/gmock.h>

#include <random>

#include "models/engine/flow.h"
#include "models/engine/folding.h"
#include "models/engine/player.h"
#include "tests/bed.h"

namespace gradwire {
namespace {

using nccl::Algorithm;

struct ForcedCall {
  Op op;
  Algorithm algorithm;
};

constexpr std::array<ForcedCall, 6> kForcedCalls{{{Op::kAllReduce, Algorithm::kRing},
                                                  {Op::kAllGather, Algorithm::kRing},
                                                  {Op::kAllReduce, Algorithm::kTree},
                                                  {Op::kAllReduce, Algorithm::kNvlsTree},
                                                  {Op::kAllToAll, Algorithm::kP2p},
                                                  {Op::kSendRecv, Algorithm::kP2p}}};

std::string law_cluster(std::mt19937& random) {
  const auto any = [&](std::initializer_list<Json> values) { return values.begin()[random() % values.size()]; };
  return Json{{"nodes", any({2, 3, 4})},
              {"transport", any({"roce", "infiniband", "efa", "tcpx", "tcpxo"})},
              {"node", {{"gpu", any({"h100-sxm", "b200"})}, {"gpus", 4}, {"nics", any({2, 4, 8, 16})}}},
              {"fabric", {{"kind", "leaf-spine"}, {"nodes_per_leaf", 2}, {"oversubscription", any({1, 2})}}}}
      .dump();
}

Duration forced_time(test::Bed& bed, Group& group, ForcedCall forced, Bytes size) {
  return bed.network.cost(group, {forced.op, size}, nccl::Method{forced.algorithm}).time;
}

// NCCL itself has steps where a tree's or a send's chunks change size, so only rings are smooth.
TEST(Laws, ARingHasNoCliffInSize) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 8; ++trial) {
    const std::string cluster = law_cluster(random);
    test::Bed bed(cluster);
    Group group = bed.everyone();
    const nccl::Communicator& comm = group.communicator();
    const ForcedCall ring = kForcedCalls.at(trial % 2);
    // At these a chunk gains bytes in its second slice, and a call a second and a third round.
    for (const Bytes chunk : {kibibytes(32), kibibytes(64), mebibytes(2), mebibytes(4)}) {
      const Bytes edge = chunk * (comm.ranks() * comm.channels);
      EXPECT_NEAR(forced_time(bed, group, ring, edge * 1.02) / forced_time(bed, group, ring, edge), 1.02, 0.12)
          << cluster << to_string(edge);
    }
  }
}

TEST(Laws, TwiceTheBytesOfALargeCallTakeLongerButNoMoreThanTwice) {
  std::mt19937 random(2);
  for (int trial = 0; trial < 12; ++trial) {
    const std::string cluster = law_cluster(random);
    const ForcedCall forced = kForcedCalls.at(trial % kForcedCalls.size());
    test::Bed bed(cluster);
    Group group = bed.everyone();
    const Bytes size = mebibytes(128 + static_cast<int64_t>(random() % 256));
    const double ratio = forced_time(bed, group, forced, 2 * size) / forced_time(bed, group, forced, size);
    EXPECT_THAT(ratio, testing::AllOf(testing::Gt(1.15), testing::Lt(2.1))) << cluster << name_of(forced.algorithm);
  }
}

TEST(Laws, AFasterNicDoesNotSlowAForcedAlgorithm) {
  std::mt19937 random(3);
  for (int trial = 0; trial < 12; ++trial) {
    const std::string cluster = law_cluster(random);
    const ForcedCall forced = kForcedCalls.at(trial % kForcedCalls.size());
    Duration before = seconds(1000);
    for (const char* rate : {"50Gb/s", "100Gb/s", "200Gb/s", "400Gb/s"}) {
      test::Bed bed(cluster, {std::string("node.nic_rate=") + rate});
      Group group = bed.everyone();
      const Duration time = forced_time(bed, group, forced, mebibytes(512));
      // NCCL lays other channels for other NICs, which costs or gains a few percent.
      EXPECT_LT(time / before, 1.05) << cluster << name_of(forced.algorithm) << " at " << rate;
      before = time;
    }
  }
}

TEST(Laws, CreditsThatComeWithoutAnEventChangeNoTime) {
  // With setbacks every credit is an event.
  struct NoSetbacks : Setbacks {
    Setback draw(ConnectionId /*connection*/) override { return {}; }
  } none;
  std::mt19937 random(4);
  for (int trial = 0; trial < 48; ++trial) {
    const std::string cluster = law_cluster(random);
    const ForcedCall forced = kForcedCalls.at(trial % kForcedCalls.size());
    test::Bed bed(cluster, {fmt::format("fabric.uplink_latency={}us", 1 << random() % 9)});
    Group group = bed.everyone();
    const Call call{forced.op, kibibytes(int64_t{256} << random() % 10)};
    const KernelPlan plan =
        bed.network.plan(group, call, bed.network.choose(group, call, nccl::Method{forced.algorithm}));
    const Wiring wiring = folded(plan.wiring());
    EXPECT_NEAR(play_alone(wiring, plan.chunking) / play_alone(wiring, plan.chunking, &none), 1, 1e-6) << cluster;
  }
}

TEST(Laws, TheClosedFormOfAnAllToAllIsWithinFivePercentOfPlayingIt) {
  for (const char* preset : {"dgx-h100", "dgx-a100", "gcp-a3-high"}) {
    test::Bed bed(fmt::format(R"({{"from": "{}", "nodes": 17}})", preset));
    Group group = bed.everyone();
    const Call call{Op::kAllToAll, mebibytes(64)};
    const KernelPlan plan = bed.network.plan(group, call, bed.network.choose(group, call));
    const Timing formula = FlowEngine({}).time_alone(plan);
    EXPECT_TRUE(formula.from_closed_form);
    EXPECT_NEAR(formula.time / play_alone(folded(plan.wiring()), plan.chunking), 1, 0.05) << preset;
  }
}

TEST(Laws, AHashedAllToAllIsTimedFromItsLoadsWithinFivePercentOfPlayingIt) {
  const std::array presets{"dgx-h100", "dgx-a100", "gcp-a3-high", "aws-p4d", "gcp-a2"};
  std::mt19937 random(3);
  for (uint64_t seed = 0; seed < 80; ++seed) {
    const int gpus = 1 << random() % 4;
    const int nodes = 16 / gpus + 1 + static_cast<int>(random() % (16 / gpus));
    const std::string cluster = fmt::format(
        R"({{"from": "{}", "nodes": {}, "fabric": {{"kind": "leaf-spine", "routing": "ecmp", "nodes_per_leaf": {},
            "oversubscription": {}}}}})",
        presets.at(random() % presets.size()), nodes, 1 + random() % (nodes - 1), 1 + random() % 2);
    test::Bed bed(cluster, {}, {.seed = seed});
    std::vector<GpuId> members(static_cast<size_t>(nodes) * gpus);
    for (int rank = 0; rank < nodes * gpus; ++rank) members[rank] = bed.cluster.first_gpu(rank / gpus) + rank % gpus;
    Group group = bed.network.group(members);
    const Call call{Op::kAllToAll, kibibytes(int64_t{64} << random() % 14)};
    const KernelPlan plan = bed.network.plan(group, call, bed.network.choose(group, call));
    const Timing formula = FlowEngine({}).time_alone(plan);
    const Timing played = FlowEngine({.closed_form = false}).time_alone(plan);
    EXPECT_TRUE(formula.from_closed_form && !played.from_closed_form);
    EXPECT_NEAR((plan.start_up + formula.time) / (plan.start_up + played.time), 1, 0.05)
        << cluster << gpus << " GPUs a node, " << to_string(call.size);
  }
}

}  // namespace
}  // namespace gradwire
