#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "tests/support.h"

namespace gradwire {
namespace {

using test::Changes;
using testing::Contains;
using testing::HasSubstr;

// Three senders behind an uplink as fast as one of them.
constexpr std::string_view kCongested = R"({
  "cluster": {"nodes": 6, "transport": "roce", "node": {"gpus": 1, "nics": 1, "nic_rate": "100Gb/s"},
              "fabric": {"kind": "leaf-spine", "nodes_per_leaf": 3, "oversubscription": 3}},
  "nccl": {"env": {"NCCL_IB_TIMEOUT": "8"}}, "collective": {"op": "alltoall", "sizes": ["18MiB"]}})";
constexpr std::string_view kLossyRing = R"({
  "cluster": {"nodes": 4, "transport": "roce", "node": {"gpus": 1, "nics": 1, "nic_rate": "100Gb/s"}, "fabric": {"kind": "switch"}},
  "nccl": {"env": {"NCCL_IB_TIMEOUT": "8", "NCCL_ALGO": "Ring", "NCCL_PROTO": "Simple"}}, "collective": {"sizes": ["16MiB"]}})";

double mean_in_packets(std::string_view text, Changes changes, int seeds) {
  changes.insert(changes.end(), {"engine=packet", ""});
  double sum = 0;
  for (int seed = 0; seed < seeds; ++seed) {
    changes.back() = "seed=" + std::to_string(seed);
    sum += test::time_us(text, changes);
  }
  return sum / seeds;
}

TEST(Congestion, FlowAgreesWithPacketsOnIncast) {
  const double paused = test::time_us(kCongested, {"packet.dcqcn=false"});
  for (const Changes& changes : std::vector<Changes>{{}, {"packet.pfc=false"}, {"packet.dcqcn=false"}}) {
    SCOPED_TRACE(testing::PrintToString(changes));
    EXPECT_NEAR(test::time_us(kCongested, changes) / mean_in_packets(kCongested, changes, 2), 1, 0.12);
  }
  // Otherwise the above would hold without any model.
  EXPECT_GT(mean_in_packets(kCongested, {"packet.pfc=false"}, 1), 1.15 * paused);
}

TEST(Congestion, CostsNothingWithoutAStandingQueue) {
  for (Changes changes :
       std::vector<Changes>{{"cluster.fabric.oversubscription=1"},
                            {"collective.sizes=[\"96KiB\"]"},
                            {"cluster.constants={\"packet.ecn_low\": 400}", "collective.sizes=[\"3MiB\"]"}}) {
    const double time = test::time_us(kCongested, changes);
    changes.emplace_back("packet.dcqcn=false");
    EXPECT_EQ(test::time_us(kCongested, changes), time) << changes.front();
  }
}

TEST(Congestion, TcpIncastEndsWithATimeout) {
  const auto time_with = [](const std::string& constants) {
    return test::time_us(kCongested, {"cluster.transport=socket", "cluster.node.nic_rate=10Gb/s",
                                      "cluster.constants={" + constants + "}"});
  };
  EXPECT_NEAR(time_with(R"("packet.tcp_timeout": 9000)") - time_with(R"("packet.tcp_timeout": 5000)"), 4000, 1);
  // A buffer that holds all that is sent never overflows.
  EXPECT_EQ(time_with(R"("packet.tcp_timeout": 9000, "packet.switch_buffer": 256)"),
            time_with(R"("packet.tcp_timeout": 5000, "packet.switch_buffer": 256)"));
}

TEST(Congestion, FlowAgreesWithPacketsOnLossOnAverage) {
  const Changes roce{"packet.loss=0.01"};
  EXPECT_NEAR(test::time_us(kLossyRing, roce) / mean_in_packets(kLossyRing, roce, 6), 1, 0.25);
  EXPECT_GT(test::time_us(kLossyRing, roce), 2 * test::time_us(kLossyRing));
  EXPECT_EQ(test::point(kLossyRing, roce)["bottleneck"], "loss recovery");

  const Changes switchml{"cluster.aggregation=switchml", "nccl.env={}", "cluster.switchml.loss=0.002",
                         "collective.sizes=[\"8MiB\"]"};
  EXPECT_NEAR(test::time_us(kLossyRing, switchml) / mean_in_packets(kLossyRing, switchml, 3), 1, 0.25);
}

TEST(Congestion, SaysWhatItCannotKnow) {
  const auto warnings = [](std::string_view text, const Changes& changes) {
    return test::run(text, changes)["warnings"].get<Changes>();
  };
  EXPECT_THAT(warnings(kLossyRing, {"packet.loss=0.001"}), Contains(HasSubstr("on average")));
  EXPECT_THAT(warnings(kCongested, {"packet.pfc=false", "packet.dcqcn=false"}), Contains(HasSubstr("without PFC")));
  EXPECT_THAT(warnings(kCongested, {"cluster.fabric.uplink_latency=100us"}), Contains(HasSubstr("a long link")));
  EXPECT_THAT(warnings(kCongested, {"cluster.nodes=300", "packet.loss=0.001"}), Contains(HasSubstr("too low")));
  EXPECT_THAT(test::refusal(kLossyRing, {"packet.loss=0.001", "nccl.env.NCCL_IB_TIMEOUT=0"}), HasSubstr("for ever"));
}

}  // namespace
}  // namespace gradwire
