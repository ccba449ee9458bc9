#include <gmock/gmock.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "tests/support.h"

namespace gradwire::test {
namespace {

using testing::HasSubstr;

// Four leaves of 32 ports, under two spines of 64.
constexpr std::string_view kFourLeaves = R"({"cluster": {"from": "dgx-h100", "nodes": 16,
    "fabric": {"kind": "leaf-spine", "oversubscription": 1}}, "collective": {"op": "alltoall", "sizes": ["1GiB"]}})";
constexpr std::string_view kTwoRooms = R"({"cluster": {"nodes": 8, "transport": "roce",
    "node": {"gpus": 1, "nics": 1, "nic_rate": "100Gb/s"}, "fabric": {"kind": "leaf-spine", "nodes_per_leaf": 4}},
    "collective": {"sizes": ["4MiB"]}})";
constexpr const char* kOneSlowUplink = R"(cluster.faults=[{"kind": "slow-link", "leaf": 0, "factor": 0.1}])";

TEST(Spines, ADeadOneTakesItsShareOfEveryLeafsUplinks) {
  const Json parts = run(kFourLeaves)["fabric"];
  EXPECT_EQ(parts["spines"], 4 * 32 / 64);
  EXPECT_NEAR(time_us(kFourLeaves, {R"(cluster.faults=[{"kind": "dead-spine", "spine": 0}])"}) /
                  time_us(kFourLeaves, {"cluster.fabric.oversubscription=2"}),
              1, 1e-6);
  EXPECT_THAT(refusal(kFourLeaves, {R"(cluster.faults=[{"kind": "dead-spine", "spine": 2}])"}),
              HasSubstr("spines 0 to 1"));
}

TEST(Spines, OneRadixServesEveryKind) {
  for (const std::string kind : {"rail", "leaf-spine", "fat-tree", "dragonfly", "multi-plane"}) {
    const Json parts =
        run(kFourLeaves, {"cluster.nodes=512", "collective.nodes=1", "cluster.fabric.kind=" + kind})["fabric"];
    EXPECT_EQ(parts["radix"], 64) << kind;
    // A NIC's cable takes one port, and any other two.
    EXPECT_LE(2 * parts["cables"].get<int>() - 512 * 8, 64 * parts["switches"].get<int>()) << kind;
  }
  EXPECT_THAT(refusal(kFourLeaves, {"cluster.fabric.radix=32", "cluster.fabric.nodes_per_leaf=4"}),
              HasSubstr("needs 64 ports"));
}

TEST(Routing, AdaptiveSteersRoundASlowUplinkAndSprayingCannot) {
  const Changes tight{"cluster.fabric.oversubscription=2"};
  const double healthy = time_us(kFourLeaves, tight);
  EXPECT_NEAR(time_us(kFourLeaves, {tight[0], kOneSlowUplink}) / healthy, 16 / 15.1, 0.01);
  EXPECT_NEAR(time_us(kFourLeaves, {tight[0], kOneSlowUplink, "cluster.fabric.routing=spray"}) / healthy, 10, 0.3);
}

TEST(Routing, SprayingWaitsForAMessagesLastPacket) {
  const Changes send{"cluster.fabric.nodes_per_leaf=4", "placement=[0, 4]", "collective.op=sendrecv",
                     "cluster.constants={\"fabric.spray.queue\": 10}"};
  const auto time_of = [&](Changes changes) {
    changes.insert(changes.begin(), send.begin(), send.end());
    return time_us(kTwoRooms, changes);
  };
  const char* const spray = "cluster.fabric.routing=spray";
  EXPECT_EQ(time_of({"collective.sizes=[8]", spray}), time_of({"collective.sizes=[8]"}));
  // Four paths part at two switches, with ten packets of 4 KiB queued at each.
  const double skew_us = 2 * 10 * 4096 / 12.5e3 * std::log(4);
  EXPECT_NEAR(time_of({"collective.sizes=[\"32KiB\"]", spray}) - time_of({"collective.sizes=[\"32KiB\"]"}), skew_us,
              0.01);
  // A NIC that takes packets only in order passes one in that time, on each channel.
  const Changes in_order{spray, R"(cluster.constants={"fabric.spray.queue": 10, "fabric.spray.reorder_buffer": 1})",
                         "nccl.env.NCCL_NCHANNELS_PER_NET_PEER=1"};
  EXPECT_NEAR(time_of(in_order) / (4 * kMebibyte / 4096 * skew_us), 1, 0.02);
}

TEST(AggregationTrees, PayForLongCables) {
  const Changes sharp{"cluster.aggregation=sharp", "cluster.transport=infiniband", "collective.sizes=[8]"};
  EXPECT_GE(time_us(kTwoRooms, {sharp[0], sharp[1], sharp[2], "cluster.fabric.uplink_latency=5ms"}), 2 * 5000);
  // A pool of 512 KiB goes round eight times, after a round for the exponents. A spine lies halfway between the leaves.
  const double near = time_us(kTwoRooms, {"cluster.aggregation=switchml", "cluster.fabric.uplink_latency=1ms"});
  const double far = time_us(kTwoRooms, {"cluster.aggregation=switchml", "cluster.fabric.uplink_latency=2ms"});
  EXPECT_NEAR(far - near, (8 + 2) * 1000, 1000);
}

TEST(AggregationTrees, SendOneStreamUpFromEachLeaf) {
  for (const std::string aggregation : {"sharp", "switchml"}) {
    const auto time_at = [&](const std::string& oversubscription) {
      return time_us(kTwoRooms,
                     {"cluster.aggregation=" + aggregation, "nccl.env.NCCL_ALGO=CollNetChain",
                      "collective.sizes=[\"256MiB\"]", "cluster.fabric.oversubscription=" + oversubscription});
    };
    EXPECT_NEAR(time_at("4") / time_at("1"), 1, 0.03) << aggregation;
    EXPECT_NEAR(time_at("32") / time_at("16"), 2, 0.03) << aggregation;
  }
}

TEST(AggregationTrees, PoolsShareASwitchsSlots) {
  const Changes four_pools{"cluster.aggregation=switchml", "cluster.node.gpus=4", "cluster.node.nics=4",
                           "cluster.fabric.uplink_latency=1ms", "collective.sizes=[\"256MiB\"]"};
  const auto with_slots = [&](int slots) {
    Changes changes = four_pools;
    changes.push_back("cluster.switchml.slots=" + std::to_string(slots));
    return run(kTwoRooms, changes);
  };
  EXPECT_EQ(with_slots(8192)["collective"]["points"], with_slots(8192 / 4)["collective"]["points"]);
  EXPECT_THAT(with_slots(8192)["warnings"].dump(), HasSubstr("4 pools share"));
}

}  // namespace
}  // namespace gradwire::test
