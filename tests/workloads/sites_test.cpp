#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "tests/support.h"

namespace gradwire::test {
namespace {

using testing::HasSubstr;

constexpr std::string_view kRingOverSites =
    R"({"cluster": {"nodes": 4, "node": {"gpus": 1, "nics": 1, "nic_rate": "100Gb/s"},
    "sites": {"count": 2, "round_trip": "20ms", "rate": "400Gb/s"}},
    "nccl": {"env": {"NCCL_ALGO": "Ring", "NCCL_PROTO": "Simple"}}, "collective": {"sizes": ["4GiB"]}})";
constexpr std::string_view kTrainingOverSites = R"({"cluster": {"from": "dgx-h100", "nodes": 8,
    "sites": {"count": 2, "round_trip": "20ms", "rate": "20Gb/s"}},
    "training": {"model": "llama3-8b", "global_batch": 128, "tp": 2, "pp": 2, "sequence_parallel": true}})";

double step_over_sites(const Changes& changes) { return run(kTrainingOverSites, changes)["training"]["step_s"]; }

TEST(Sites, WindowsOverRoundTripsSetARingsRate) {
  // Each channel has NCCL's 4 MiB in flight, and a ring of four moves one and a half times the buffer.
  const Json far = point(kRingOverSites);
  const double trips = 1.5 * 4096 / 4 / far["channels"].get<double>();
  EXPECT_NEAR(far["time_us"].get<double>() / (trips * 20e3), 1, 0.05);
  EXPECT_NEAR(time_us(kRingOverSites, {"nccl.env.NCCL_BUFFSIZE=16777216"}) / far["time_us"].get<double>(), 0.25, 0.03);
}

TEST(Sites, ANarrowLinkSetsItInstead) {
  const double bits = 1.5 * 4096 * kMebibyte * 8;
  EXPECT_NEAR(time_us(kRingOverSites, {"cluster.sites.round_trip=10us", "cluster.sites.rate=10Gb/s"}) / (bits / 10e3),
              1, 0.05);
}

TEST(Sites, SwitchesSumAcrossThem) {
  for (const std::string aggregation : {"sharp", "switchml"}) {
    EXPECT_GE(time_us(kRingOverSites, {"cluster.aggregation=" + aggregation, "nccl.env=null", "collective.sizes=[64]"}),
              20e3);
  }
}

TEST(Sites, SitesThatTrainApartPayForOneSynchronisationInAPeriod) {
  const double one_site = step_over_sites({"cluster.sites=null", "cluster.nodes=4", "training.global_batch=64"});
  const double every_ten = step_over_sites({"training.sync_every=10"}) - one_site;
  EXPECT_NEAR((step_over_sites({"training.sync_every=100"}) - one_site) / every_ten, 0.1, 1e-3);
  // At the least, every gradient crosses the link once each way, in 16 bits.
  EXPECT_GT(10 * every_ten, 8e9 * 16 / 20e9);
  EXPECT_THAT(run(kTrainingOverSites, {"training.sync_every=10"})["warnings"].dump(),
              HasSubstr("changes the optimisation"));
  EXPECT_THAT(refusal(kTrainingOverSites, {"training.sync_every=10", "training.across_sites=pipeline"}),
              HasSubstr("whole replicas"));
}

TEST(Sites, TheSearchSendsWhicheverIsLessAcross) {
  const auto chosen = [](const std::string& batch) {
    const Outcome outcome = command(
        "train --cluster dgx-h100 --gpus 32 --model llama3-8b --tp 4 --cp 1 --vpp 1 --micro-batch 1 --json "
        R"(--set 'cluster.sites={"count": 2, "round_trip": "2ms", "rate": "10Gb/s"}' --global-batch )" +
        batch);
    return Json::parse(outcome.out)["scenario"]["training"];
  };
  // The gradients are 16 GB or more, and a sequence's activations 67 MB at a stage's end.
  EXPECT_EQ(chosen("16")["across_sites"], "pipeline");
  EXPECT_GT(chosen("16")["pp"], 1);
  EXPECT_EQ(chosen("512")["across_sites"], "data");
}

}  // namespace
}  // namespace gradwire::test
