// NCCL's rules where they depend on its variables, its release or a plugin.
#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "models/nccl/hca_list.h"
#include "models/nccl/tuner.h"
#include "tests/bed.h"

namespace gradwire::nccl {
namespace {

using test::point;
using test::time_us;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr std::string_view kH100Pair =
    R"({"cluster": {"from": "dgx-h100", "nodes": 2}, "collective": {"sizes": ["1GiB"]}})";
constexpr const char* kLoneNode = "cluster.nodes=1";
constexpr const char* kForcedRing = "nccl.env.NCCL_ALGO=Ring";

std::string warnings_on_pair(const test::Changes& changes) { return test::run(kH100Pair, changes)["warnings"].dump(); }

TEST(Channels, NvlsKeepsItsOwnUnlessTheCtasAreLimited) {
  EXPECT_EQ(time_us(kH100Pair, {kLoneNode, "nccl.env.NCCL_MAX_NCHANNELS=4"}), time_us(kH100Pair, {kLoneNode}));
  EXPECT_EQ(point(kH100Pair, {kLoneNode, "nccl.env.NCCL_MAX_CTAS=4"})["channels"], 4);
  EXPECT_EQ(point(kH100Pair, {kLoneNode, "nccl.env.NCCL_NVLS_NCHANNELS=8"})["channels"], 8);
  const auto on_b200 = [](const char* nodes) {
    return point(kH100Pair, {"cluster.from=dgx-b200", "nccl.env.NCCL_ALGO=NVLSTree", nodes})["channels"];
  };
  EXPECT_EQ(on_b200("cluster.nodes=2"), 32);
  EXPECT_EQ(on_b200("cluster.nodes=3"), 24);
}

TEST(Channels, ANodeWithNvlsHasSixteenOnOneNic) {
  test::Changes one_nic{kForcedRing, "cluster.node.nics=1", "cluster.node.nic_rate=200Gb/s"};
  EXPECT_EQ(point(kH100Pair, one_nic)["channels"], 16);
  one_nic.emplace_back("nccl.env.NCCL_NVLS_ENABLE=0");
  EXPECT_EQ(point(kH100Pair, one_nic)["channels"], 2);
}

TEST(Channels, AVirtualNicCountsAsTenGigabitsWhateverItCarries) {
  const auto planned_speed = [](SocketNic nic) {
    test::Bed bed(R"({"nodes": 2, "transport": "socket",
                      "node": {"gpu": "h100-sxm", "gpus": 1, "nics": 1, "nic_rate": "100Gb/s"}})",
                  {}, {.sockets = {.nic = nic}});
    return bed.everyone().communicator().speed;
  };
  EXPECT_EQ(planned_speed(SocketNic::kOther), 12);
  EXPECT_EQ(planned_speed(SocketNic::kGvnic), 1.2);
}

TEST(Channels, ARingLeavesByAnotherNicWhereARelayWouldFillNvlink) {
  test::Bed crossing(R"({"from": "dgx-h100", "nodes": 2})");
  EXPECT_EQ(crossing.everyone().communicator().speed, 48);
  test::Bed relaying(R"({"from": "dgx-h100", "nodes": 2})", {},
                     {.nccl = {Settings::kNewestKnown, {{"NCCL_CROSS_NIC", "0"}}}});
  // Eight channels pass every GPU's 18 links of 20.6 GB/s.
  EXPECT_EQ(relaying.everyone().communicator().speed, 45);
}

TEST(Channels, AnAllToAllUsesEveryPortOfItsGpu) {
  const auto at = [](const char* rate) {
    return time_us(kH100Pair, {"cluster.from=aws-p5", "cluster.nodes=4", "collective.op=alltoall", rate});
  };
  EXPECT_LE(at("cluster.node.nic_rate=200Gb/s"), at("cluster.node.nic_rate=100Gb/s"));
}

TEST(Variables, LevelsAreReadAsNcclReadsThem) {
  const auto at_level = [](const std::string& level) {
    return time_us(kH100Pair, {kLoneNode, "nccl.env.NCCL_P2P_LEVEL=" + level});
  };
  EXPECT_EQ(at_level("0"), at_level("LOC"));
  EXPECT_GT(at_level("0"), 5 * at_level("NVL"));
  for (const char* level : {"C2C", "P2C", "9"}) EXPECT_EQ(at_level(level), at_level("NVL")) << level;
  EXPECT_THAT(test::refusal(kH100Pair, {"nccl.env.NCCL_NET_GDR_LEVEL=near"}), HasSubstr("PHB"));
}

TEST(Variables, TurningVerbsOffGivesSockets) {
  const double on_sockets = time_us(kH100Pair, {"cluster.transport=socket"});
  for (const char* change : {"nccl.env.NCCL_IB_DISABLE=1", "nccl.env.NCCL_NET=Socket"}) {
    EXPECT_EQ(time_us(kH100Pair, {change}), on_sockets) << change;
    EXPECT_THAT(warnings_on_pair({change}), HasSubstr("its own sockets"));
  }
  EXPECT_EQ(time_us(kH100Pair, {"cluster.from=aws-p5", "nccl.env.NCCL_IB_DISABLE=1"}),
            time_us(kH100Pair, {"cluster.from=aws-p5"}));
}

TEST(Variables, PathsFollowThem) {
  const auto crosses = [](const test::Changes& changes) { return point(kH100Pair, changes)["fabric_bytes"] > 0; };
  EXPECT_FALSE(crosses({"cluster.from=gb200-nvl72"}));
  EXPECT_TRUE(crosses({"cluster.from=gb200-nvl72", "nccl.env.NCCL_MNNVL_ENABLE=0"}));
  EXPECT_FALSE(crosses({kLoneNode, "nccl.env.NCCL_P2P_DISABLE=1"}));
  EXPECT_TRUE(crosses({kLoneNode, "nccl.env.NCCL_P2P_DISABLE=1", "nccl.env.NCCL_SHM_DISABLE=1"}));

  const double usual = time_us(kH100Pair, {kForcedRing});
  const char* slow_cpus = R"(cluster.constants={"pcie.root_port_efficiency": 0.4})";
  EXPECT_EQ(time_us(kH100Pair, {kForcedRing, slow_cpus}), usual);
  EXPECT_GT(time_us(kH100Pair, {kForcedRing, slow_cpus, "nccl.env.NCCL_NET_GDR_READ=0"}), 1.05 * usual);
  EXPECT_NEAR(time_us(kH100Pair, {kForcedRing, "nccl.env.NCCL_IB_HCA=mlx5_0,mlx5_4"}) /
                  time_us(kH100Pair, {kForcedRing, "cluster.node.nics=2"}),
              1, 0.02);
  EXPECT_EQ(time_us(kH100Pair, {kForcedRing, "nccl.env.NCCL_IB_HCA=mlx5"}), usual);
}

TEST(Variables, AnHcaListMatchesTheStartOfKnownNames) {
  const std::vector<std::string> names{"mlx5_0", "mlx5_1", "mlx5_10"};
  EXPECT_THAT(ports_in_hca_list("mlx5_1:1", names, 3).allowed, ElementsAre(false, true, true));
  EXPECT_THAT(ports_in_hca_list("=mlx5_1", names, 3).allowed, ElementsAre(false, true, false));
  EXPECT_THAT(ports_in_hca_list("^=mlx5_1,mlx5_0", names, 3).allowed, ElementsAre(false, false, true));
}

TEST(Releases, TheTunersFiguresChangeWhereNcclsDid) {
  const auto latency_and_rate = [](int minor, Method method) {
    test::Bed bed(R"({"from": "dgx-h100", "nodes": 4})", {}, {.nccl = {version_code(2, minor), {}}});
    const Group group = bed.everyone();
    const Tuner tuner(bed.cluster, bed.network.options().nccl, group.communicator());
    return std::pair(tuner.latency_us(Op::kAllReduce, method), tuner.bandwidth_gbps(Op::kAllReduce, method));
  };
  // Seven hops in a node and two levels of nodes, up and down.
  EXPECT_DOUBLE_EQ(latency_and_rate(22, {Algorithm::kTree}).first, 2 * (7 * 28 + 2 * 28));
  EXPECT_DOUBLE_EQ(latency_and_rate(23, {Algorithm::kTree}).first, 8.4 + 2 * (7 * 4 + 2 * 14));
  EXPECT_DOUBLE_EQ(latency_and_rate(27, {Algorithm::kNvlsTree}).first, 25 + 4 * 14);
  EXPECT_DOUBLE_EQ(latency_and_rate(28, {Algorithm::kNvlsTree}).first, 25 + 4 * 20.9);
  // Eight NICs of 48 GB/s, each of which sends twice.
  EXPECT_DOUBLE_EQ(latency_and_rate(27, {Algorithm::kNvlsTree}).second, 8 * 48 / 2.0 * 5 / 6);
}

TEST(Releases, FourB200NodesTakeTheRingWhereNvlsTreeIsCorrected) {
  for (const char* size : {"collective.sizes=[33554432]", "collective.sizes=[536870912]"})
    EXPECT_EQ(point(kH100Pair, {"cluster.from=dgx-b200", "cluster.nodes=4", size})["algorithm"], "Ring") << size;
}

TEST(Releases, ASuperchipsNicsCarryLl128OnlyFrom227) {
  const auto protocol_in = [](const char* version) {
    return point(R"({"cluster": {"nodes": 2, "transport": "infiniband",
                     "node": {"gpu": "gh200", "gpus": 4, "interconnect": "nvlink-mesh", "nics": 4, "nic_rate": "200Gb/s"}},
                     "collective": {"sizes": ["8MiB"]}})",
                 {version})["protocol"];
  };
  EXPECT_EQ(protocol_in("nccl.version=2.26.2"), "Simple");
  EXPECT_EQ(protocol_in("nccl.version=2.27.3"), "LL128");
}

TEST(Plugins, AwssTunerIsWarnedOfWhereItWouldChoose) {
  EXPECT_THAT(warnings_on_pair({"cluster.from=aws-p5", "cluster.nodes=3"}), HasSubstr("tuner of its own"));
  EXPECT_THAT(warnings_on_pair({"cluster.from=aws-p5"}), testing::Not(HasSubstr("tuner of its own")));
}

TEST(Aggregation, SwitchMlDeclinesABenchmarksHalves) {
  const test::Changes halves{"cluster.aggregation=switchml", "collective.datatype=half"};
  EXPECT_EQ(time_us(kH100Pair, halves), time_us(kH100Pair));
  EXPECT_THAT(warnings_on_pair(halves), HasSubstr("falls back"));
  EXPECT_EQ(point(kH100Pair, {"cluster.aggregation=switchml"})["algorithm"], "SwitchML");
}

TEST(Aggregation, AJobCastsItsHalvesForSwitchMlAndSendsTwiceTheBytes) {
  test::Bed bed(R"({"nodes": 4, "aggregation": "switchml", "node": {"gpus": 1, "nic_rate": "100Gb/s"}})");
  Group group = bed.everyone();
  const auto time_of = [&](int value_bytes) {
    return bed.network.cost(group, {Op::kAllReduce, mebibytes(256), value_bytes}).time;
  };
  EXPECT_NEAR(time_of(2) / time_of(4), 2, 0.05);
  EXPECT_TRUE(has_warning(bed.network.warnings(), Warning::Code::kAssumed));
}

TEST(Aggregation, SharpGathersAndScattersEachByteOnce) {
  for (const char* op : {"collective.op=all_gather", "collective.op=reduce_scatter"}) {
    const Json sharded = point(kH100Pair, {op, "cluster.nodes=8", "cluster.node.nic_rate=100Gb/s",
                                           "cluster.aggregation=sharp", "nccl.env.NCCL_ALGO=CollNetDirect"});
    EXPECT_EQ(sharded["algorithm"], "CollNetDirect");
    // The whole buffer passes each node's eight ports one way.
    EXPECT_NEAR(sharded["time_us"].get<double>() / (0x1p30 / (8 * 12.5e3)), 1.04, 0.04) << op;
  }
}

TEST(GeForce, ItsPeersTalkThroughTheHost) {
  const auto on = [](const char* gpu) {
    return time_us(R"({"cluster": {"nodes": 1, "node": {"gpus": 4, "pcie_switches": 1}},
                       "collective": {"sizes": ["1GiB"]}})",
                   {gpu});
  };
  EXPECT_GT(on("cluster.node.gpu=rtx-4090"), 2 * on("cluster.node.gpu=l40s"));
}

}  // namespace
}  // namespace gradwire::nccl
