#include <gmock/gmock.h>

#include <nlohmann/json.hpp>
#include <set>

#include "models/nccl/binary_tree.h"
#include "models/nccl/chunking.h"
#include "models/nccl/p2p.h"
#include "models/nccl/tuner.h"
#include "tests/bed.h"

// The expected values are worked out from NCCL 2.30's sources.
namespace gradwire::nccl {
namespace {

using test::Bed;
using testing::ElementsAre;
using testing::HasSubstr;

std::vector<int> parents_in(int tree, int count) {
  std::vector<int> parents(count);
  for (int node = 0; node < count; ++node) parents[node] = tree_parent(tree, node, count);
  return parents;
}

TEST(BinaryTree, EightNodes) {
  EXPECT_THAT(parents_in(0, 8), ElementsAre(-1, 2, 4, 2, 0, 6, 4, 6));
  EXPECT_THAT(parents_in(1, 8), ElementsAre(1, 3, 1, 7, 5, 3, 5, -1));
}

TEST(BinaryTree, NoNodeOfAnEvenCountIsInnerInBoth) {
  for (int count = 2; count <= 40; count += 2) {
    const std::vector<int> first = parents_in(0, count);
    const std::set<int> inner(first.begin(), first.end());
    for (const int parent : parents_in(1, count)) EXPECT_TRUE(parent < 0 || !inner.contains(parent)) << count;
  }
}

TEST(GraphSearch, FindsNcclsChannelsOnA100Nodes) {
  struct Case {
    std::vector<std::string> changes;
    int graph_channels;
    double speed;
  };
  for (const Case& each : {Case{{"nodes=1"}, 12, 20}, Case{{"nodes=2"}, 8, 24},
                           Case{{"nodes=2", "node.nics=16", "node.nic_rate=100Gb/s", "node.ports_per_card=2"}, 16, 12},
                           Case{{"nodes=2", "node.nics=1", "node.nic_rate=100Gb/s"}, 1, 12}}) {
    Bed bed(R"({"from": "dgx-a100"})", each.changes, {.nccl = {version_code(2, 19, 3), {}}});
    const Group group = bed.everyone();
    EXPECT_EQ(group.communicator().graph_channels, each.graph_channels);
    EXPECT_EQ(group.communicator().speed, each.speed);
    EXPECT_EQ(group.communicator().channels, 2 * each.graph_channels);
  }
}

TEST(Tuner, RingAllReduceOnOneA100Node) {
  Bed bed(R"({"from": "dgx-a100", "nodes": 1})", {}, {.nccl = {Settings::kNewestKnown, {{"NCCL_ALGO", "Ring"}}}});
  const Group group = bed.everyone();
  const Tuner tuner(bed.cluster, bed.network.options().nccl, group.communicator());
  for (const auto& [protocol, latency, bandwidth] :
       {std::tuple(Protocol::kLl, 15.0, 50.1), std::tuple(Protocol::kLl128, 40.6, 126.2),
        std::tuple(Protocol::kSimple, 56.0, 137.1)}) {
    EXPECT_NEAR(tuner.latency_us(Op::kAllReduce, {Algorithm::kRing, protocol}), latency, 0.05);
    EXPECT_NEAR(tuner.bandwidth_gbps(Op::kAllReduce, {Algorithm::kRing, protocol}), bandwidth, 0.05);
  }
  const auto chosen_at = [&](int mib) {
    return bed.network.choose(group, {Op::kAllReduce, mebibytes(mib)}).method.protocol;
  };
  EXPECT_EQ(chosen_at(2), Protocol::kLl);
  EXPECT_EQ(chosen_at(4), Protocol::kLl128);
  EXPECT_EQ(chosen_at(16), Protocol::kLl128);
  EXPECT_EQ(chosen_at(32), Protocol::kSimple);
}

TEST(PeerSchedule, FollowsTriangularNumbers) {
  Bed bed(R"({"from": "dgx-h100", "nodes": 16, "node": {"gpus": 1, "nics": 1}})");
  const PeerSchedule schedule(bed.everyone().communicator());
  std::vector<int> targets(16);
  for (int round = 0; round < 16; ++round) targets[round] = schedule.target(0, round);
  EXPECT_THAT(targets, ElementsAre(0, 1, 3, 6, 10, 15, 5, 12, 4, 13, 7, 2, 14, 11, 9, 8));
}

TEST(Chunking, RingSimpleSendsSlicesOfOneMibFourAtATime) {
  Bed bed(R"({"from": "dgx-a100", "nodes": 1})");
  const Method method{Algorithm::kRing, Protocol::kSimple};
  Group group = bed.everyone();
  const Chunking chunking =
      bed.network.plan(group, {Op::kAllReduce, mebibytes(int64_t{3} * 24 * 8 * 2)}, {method, 24}).chunking;
  EXPECT_EQ(chunking.rounds, 3);
  EXPECT_EQ(chunking.slices, 2);
  EXPECT_EQ(chunking.slice, mebibytes(1));
  EXPECT_EQ(window_for(Op::kAllReduce, method), 4);
}

constexpr std::string_view kTwoH100Nodes =
    R"({"cluster": {"from": "dgx-h100", "nodes": 2}, "collective": {"sizes": ["8GiB"]}})";

TEST(Eligibility, FollowsHardwareVersionAndVariables) {
  const auto algorithm = [](const std::vector<std::string>& changes) {
    return test::point(kTwoH100Nodes, changes)["algorithm"];
  };
  EXPECT_EQ(algorithm({}), "NVLSTree");
  EXPECT_EQ(algorithm({"cluster.nodes=1"}), "NVLS");
  EXPECT_EQ(algorithm({"cluster.nodes=1", "nccl.version=2.16.5"}), "Ring");
  EXPECT_EQ(algorithm({"cluster.nodes=1", "nccl.env.NCCL_NVLS_ENABLE=0"}), "Ring");
  EXPECT_EQ(algorithm({"nccl.env.NCCL_ALGO=ring;allreduce:tree"}), "Tree");
  EXPECT_EQ(algorithm({"cluster.nodes=64", "collective.gpus_per_node=1", "collective.op=all_gather",
                       "collective.sizes=[4096]"}),
            "PAT");
}

TEST(Settings, AVariableWithoutEffectIsWarnedOf) {
  EXPECT_THAT(test::run(kTwoH100Nodes, {"nccl.env.NCCL_DEBUG=INFO"})["warnings"].dump(),
              HasSubstr("NCCL_DEBUG has no effect"));
  EXPECT_THAT(test::refusal(kTwoH100Nodes, {"nccl.env.NCCL_ALGO=Rung"}), HasSubstr("Ring"));
}

TEST(Settings, TuningVariablesChangeTheTime) {
  const double usual = test::time_us(kTwoH100Nodes, {"nccl.env.NCCL_ALGO=Ring"});
  for (const char* change : {"NCCL_MAX_NCHANNELS=4", "NCCL_PROTO=LL", "NCCL_BUFFSIZE=65536", "NCCL_P2P_DISABLE=1",
                             "NCCL_NET_GDR_LEVEL=LOC"}) {
    EXPECT_GT(test::time_us(kTwoH100Nodes, {"nccl.env.NCCL_ALGO=Ring", std::string("nccl.env.") + change}),
              1.05 * usual)
        << change;
  }
}

}  // namespace
}  // namespace gradwire::nccl
