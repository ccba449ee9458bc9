#include <fmt/core.h>
#include <gmock/gmock.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "io/catalog.h"
#include "io/validated_errors.h"
#include "tests/support.h"

namespace gradwire {
namespace {

using test::point;
using test::time_us;
using testing::AllOf;
using testing::Gt;
using testing::HasSubstr;
using testing::Lt;

constexpr std::string_view kOneSwitch = R"({
  "cluster": {"nodes": 8, "transport": "roce", "node": {"gpus": 1, "nic_rate": "400Gb/s"}, "fabric": {"kind": "switch", "routing": "ideal"}},
  "nccl": {"env": {"NCCL_ALGO": "Ring"}}, "collective": {"sizes": ["4GiB"]}})";
constexpr std::string_view kOracle =
    R"({"cluster": {"from": "oci-bm-gpu4.8", "nodes": 2}, "collective": {"sizes": ["8GiB"]}})";
constexpr double kFourGib = 0x1p32;
// 4,096 bytes of payload take 82 of headers.
constexpr double kRoceShare = 4096.0 / (4096 + 82);

double bus(std::string_view text, const std::vector<std::string>& changes) {
  return point(text, changes)["busbw_GBps"];
}

// The time that one port needs to send this many bytes is a bound, and a large collective comes close to it.
auto is_close_above(double bytes, double gigabytes_per_second) {
  const double bound_us = bytes / (gigabytes_per_second * kRoceShare) / 1e3;
  return AllOf(Gt(bound_us), Lt(1.03 * bound_us));
}

TEST(Collective, LargeOnesMeetTheirClosedForms) {
  const std::string slow = "cluster.node.nic_rate=100Gb/s";
  EXPECT_THAT(time_us(kOneSwitch, {slow}), is_close_above(2 * 7.0 / 8 * kFourGib, 12.5));
  for (const std::string op : {"all_gather", "reduce_scatter", "alltoall"})
    EXPECT_THAT(time_us(kOneSwitch, {slow, "collective.op=" + op}), is_close_above(7.0 / 8 * kFourGib, 12.5)) << op;
  for (const std::string op : {"broadcast", "reduce", "sendrecv"})
    EXPECT_THAT(time_us(kOneSwitch, {slow, "collective.op=" + op}), is_close_above(kFourGib, 12.5)) << op;
  // An inner node of one tree sends half the buffer three times, and as a leaf of the other once.
  EXPECT_THAT(time_us(kOneSwitch, {slow, "nccl.env.NCCL_ALGO=Tree"}), is_close_above(2 * kFourGib, 12.5));
  EXPECT_THAT(time_us(kOneSwitch, {slow, "nccl.env.NCCL_ALGO=Tree", "cluster.nodes=2"}),
              is_close_above(kFourGib, 12.5));
}

TEST(Collective, ChunksCutThroughASwitch) {
  const double ideal_us = 2 * 7.0 / 8 * 100e6 / 50e3;
  for (const char* engine : {"engine=flow", "engine=chunk"})
    EXPECT_THAT(time_us(kOneSwitch, {"collective.sizes=[100000000]", engine}), AllOf(Gt(ideal_us), Lt(1.1 * ideal_us)));
}

TEST(Collective, BytesOnTheFabricAreConserved) {
  const double ring = 8 * 2 * 7.0 / 8 * kFourGib / kRoceShare;
  EXPECT_NEAR(point(kOneSwitch)["fabric_bytes"].get<double>() / ring, 1, 1e-5);
  // Each of a tree's seven edges carries the buffer up and down.
  EXPECT_NEAR(point(kOneSwitch, {"nccl.env.NCCL_ALGO=Tree"})["fabric_bytes"].get<double>() / ring, 1, 1e-5);
}

TEST(Collective, ASmallTreeGrowsWithTheLogarithmOfItsNodes) {
  const auto tree_us = [](int nodes) {
    const Json small =
        point(kOneSwitch, {"nccl.env.NCCL_ALGO=Tree", "collective.sizes=[8]", fmt::format("cluster.nodes={}", nodes)});
    EXPECT_EQ(small["algorithm"], "Tree");
    return small["time_us"].get<double>();
  };
  const double level = tree_us(16) - tree_us(8);
  EXPECT_GT(level, 2 * default_constants().number("roce.latency"));
  for (const auto& [nodes, levels] : {std::pair(2, 1), {3, 2}, {7, 3}, {24, 5}, {256, 8}})
    EXPECT_NEAR(tree_us(nodes), tree_us(8) + (levels - 3) * level, 0.35 * level) << nodes;
}

TEST(Collective, TimeHasNoJumpAtZeroOrPast32Bits) {
  for (const std::string op : {"all_reduce", "all_gather", "broadcast", "alltoall", "sendrecv"}) {
    for (const int64_t size : {int64_t{1}, int64_t{1} << 31, int64_t{1} << 32}) {
      const Json points =
          test::run(kOneSwitch, {"collective.op=" + op,
                                 fmt::format("collective.sizes=[{}, {}]", size - 1, size + 1)})["collective"]["points"];
      EXPECT_NEAR(points[1]["time_us"].get<double>() / points[0]["time_us"].get<double>(), 1, 0.02) << op << size;
    }
  }
}

TEST(Collective, ALongLinkHoldsAConnectionToItsWindow) {
  const Json far = point(kOneSwitch, {"cluster.fabric.kind=leaf-spine", "cluster.fabric.nodes_per_leaf=4",
                                      "cluster.fabric.uplink_latency=10ms"});
  const double window_gbps = far["channels"].get<double>() * 0x1p22 / 20e-3 / 1e9;
  EXPECT_NEAR(far["busbw_GBps"].get<double>() / window_gbps, 1, 0.05);
  EXPECT_EQ(far["bottleneck"], "window over round trip");
}

TEST(Collective, OraclesRingGetsWhatSixteenPortsCarry) {
  // Oracle's own runs reach 0.96 to 0.97 of this.
  const double ports = 16 * 12.5 * kRoceShare;
  const std::string ring = "nccl.env.NCCL_ALGO=Ring";
  EXPECT_THAT(bus(kOracle, {ring}), AllOf(Gt(0.94 * ports), Lt(ports)));
  EXPECT_THAT(point(kOracle, {ring})["bottleneck"].get<std::string>(), HasSubstr("NIC"));
  EXPECT_THAT(bus(kOracle, {ring, "cluster.nodes=16"}), AllOf(Gt(0.94 * ports), Lt(ports)));
  EXPECT_LT(bus(kOracle, {ring, "cluster.nodes=16", "cluster.fabric.routing=ecmp"}), 0.7 * ports);
  // One node of a leaf's four sends out of it, so up to 4:1 costs nothing.
  // Pauses alone keep the uplinks busy.
  EXPECT_NEAR(
      bus(kOracle, {ring, "cluster.nodes=16", "cluster.fabric.oversubscription=8", "packet.dcqcn=false"}) / ports, 0.5,
      0.02);
}

TEST(Collective, MoreQueuePairsSoftenHashCollisions) {
  std::vector<std::string> hashed{"nccl.env.NCCL_ALGO=Ring", "cluster.nodes=16", "cluster.fabric.routing=ecmp"};
  const double with_one = bus(kOracle, hashed);
  hashed.emplace_back("nccl.env.NCCL_IB_QPS_PER_CONNECTION=16");
  EXPECT_GT(bus(kOracle, hashed), 1.2 * with_one);
}

TEST(Collective, OracleLeftToChooseTakesTheTreeThatItMeasured) {
  const Json chosen = point(kOracle);
  EXPECT_EQ(chosen["algorithm"], "Tree");
  EXPECT_NEAR(chosen["busbw_GBps"].get<double>() / 238, 1, 0.08);
}

TEST(Collective, TheMilanPresetGivesTheFigureThatItWasSetTo) {
  EXPECT_NEAR(bus(R"({"cluster": "gooxi-milan-pcie", "collective": {"sizes": ["8GiB"]}})", {}), 17.22, 0.1);
}

TEST(Collective, EveryPresetRunsEveryOperation) {
  for (const std::string& name : names_in(cluster_presets())) {
    for (const std::string op : {"all_reduce", "reduce_scatter", "reduce", "alltoall"}) {
      const double gbps = bus(kOracle, {"cluster.from=" + name, "collective.op=" + op, "collective.sizes=[4000000]"});
      EXPECT_TRUE(std::isfinite(gbps) && gbps > 0) << name << op;
    }
  }
}

TEST(Collective, ALargeCallThatFillsALinkHasItsOwnInterval) {
  const auto expect_factors = [](const char* buffer, size_t band) {
    const Json call = point(R"({"cluster": {"from": "dgx-h100", "nodes": 4, "node": {"nic_rate": "100Gb/s"}},
                                "nccl": {"env": {"NCCL_ALGO": "Ring", "NCCL_PROTO": "Simple"}},
                                "collective": {"sizes": ["1GiB"]}})",
                            {buffer});
    const Range factors = built_in_errors(false)->factors.at(Regime::kRdma).at(band);
    EXPECT_NEAR(call["time_range_us"][0].get<double>() / call["time_us"].get<double>(), factors.low, 1e-6) << band;
  };
  expect_factors("nccl.env.NCCL_BUFFSIZE=4194304", kLinkBoundBand);
  expect_factors("nccl.env.NCCL_BUFFSIZE=65536", kLargeBand);
}

TEST(Faults, TheSlowestNicPacesARingAndIsNamed) {
  const Json slow = point(kOneSwitch, {R"(cluster.faults=[{"kind": "slow-nic", "node": 3, "factor": 0.25}])"});
  EXPECT_THAT(slow["time_us"].get<double>(), is_close_above(2 * 7.0 / 8 * kFourGib, 50 * 0.25));
  EXPECT_THAT(slow["bottleneck"].get<std::string>(), HasSubstr("node 3 NIC 0"));
}

TEST(Faults, ADeadNicIsRoutedAroundUnlessItWasTheOnlyOne) {
  const std::string dead = R"(cluster.faults=[{"kind": "dead-nic", "node": 1}])";
  EXPECT_THAT(bus(kOracle, {"nccl.env.NCCL_ALGO=Ring", dead}), AllOf(Gt(0), Lt(15 * 12.5)));
  EXPECT_THAT(test::refusal(kOneSwitch, {dead}), HasSubstr("rank 1 is cut off"));
}

TEST(MixedCluster, TheSlowerGroupPacesARing) {
  constexpr std::string_view kMixed = R"({"cluster": {"transport": "roce", "groups": [
      {"nodes": 2, "node": {"gpu": "h100-sxm", "gpus": 1, "nic_rate": "400Gb/s"}},
      {"nodes": 2, "node": {"gpu": "a100-sxm-80gb", "gpus": 1, "nic_rate": "100Gb/s"}}]},
    "nccl": {"env": {"NCCL_ALGO": "Ring"}}, "collective": {"sizes": ["4GiB"]}})";
  EXPECT_THAT(time_us(kMixed), is_close_above(2 * 3.0 / 4 * kFourGib, 12.5));
}

TEST(Placement, JobsSlowEachOtherOnlyWhereTheyShareUplinks) {
  const auto slowdown = [](const char* first, const char* second) {
    return test::run(fmt::format(R"({{"cluster": {{"nodes": 4, "node": {{"gpus": 1, "nic_rate": "100Gb/s"}},
        "fabric": {{"kind": "leaf-spine", "nodes_per_leaf": 2, "oversubscription": 2}}}},
      "jobs": [{{"placement": {}, "collective": {{"sizes": ["1GiB"]}}}}, {{"placement": {}, "collective": {{"sizes": ["1GiB"]}}}}]}})",
                                 first, second))["jobs"][0]["slowdown"]
        .get<double>();
  };
  EXPECT_NEAR(slowdown("[0, 1]", "[2, 3]"), 1, 1e-6);
  EXPECT_NEAR(slowdown("[0, 2]", "[1, 3]"), 2, 0.03);
}

TEST(Placement, AScatteredRingCrossesTheSpineMore) {
  std::vector<std::string> tapered{"cluster.nodes=32", "cluster.fabric.kind=leaf-spine",
                                   "cluster.fabric.nodes_per_leaf=8", "cluster.fabric.oversubscription=8"};
  const double packed = time_us(kOneSwitch, tapered);
  tapered.emplace_back("placement=scattered");
  EXPECT_GT(time_us(kOneSwitch, tapered), 3 * packed);
}

}  // namespace
}  // namespace gradwire
