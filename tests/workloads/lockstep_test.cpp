#include <fmt/core.h>
#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "tests/support.h"

namespace gradwire::test {
namespace {

constexpr std::string_view kUnevenRun = R"({"cluster": {"from": "dgx-h100", "nodes": 16, "transport": "roce",
    "fabric": {"kind": "leaf-spine", "nodes_per_leaf": 2, "routing": "ecmp"}}, "shortcuts": {"skip_periods": false},
    "training": {"model": "llama3-8b", "global_batch": 256, "tp": 4, "pp": 4, "vpp": 2, "sequence_parallel": true}})";

TEST(Lockstep, IsCloseToSimulatingEveryRank) {
  const std::vector<Changes> cases{
      {"cluster.fabric.oversubscription=2"},
      {"training.jitter=0.05", "training.tp=8"},
      {"cluster.node.nic_rate=200Gb/s",
       R"(cluster.faults=[{"kind": "slow-gpu", "rank": 77, "factor": 0.8}, {"kind": "slow-nic", "node": 3, "factor": 0.5}])"},
      {"training.model=mixtral-8x7b", "training.ep=8", "training.etp=1"}};
  for (size_t seed = 0; seed < cases.size(); ++seed) {
    Changes changes = cases[seed];
    changes.push_back(fmt::format("seed={}", seed));
    const Json teams = run(kUnevenRun, changes);
    changes.emplace_back("shortcuts.lockstep=false");
    const Json ranks = run(kUnevenRun, changes);
    EXPECT_EQ(teams["folding"]["lockstep"], true) << seed;
    EXPECT_EQ(ranks["folding"]["lockstep"], false) << seed;
    EXPECT_NEAR(teams["training"]["step_s"].get<double>() / ranks["training"]["step_s"].get<double>(), 1, 0.02) << seed;
    EXPECT_EQ(teams["training"]["fabric_bytes"], ranks["training"]["fabric_bytes"]) << seed;
  }
}

TEST(Lockstep, GivesWayWhereSharedLinksDecide) {
  const Changes crowded{"cluster.fabric.oversubscription=8", "cluster.node.nic_rate=100Gb/s"};
  const Json result = run(kUnevenRun, crowded);
  EXPECT_EQ(result["folding"]["lockstep"], false);
  EXPECT_EQ(result["training"], run(kUnevenRun, {crowded[0], crowded[1], "shortcuts.lockstep=false"})["training"]);
}

TEST(Lockstep, IsNotNeededWhileRanksAreAlike) {
  EXPECT_EQ(run(kUnevenRun, {"cluster.fabric.routing=adaptive"})["folding"]["lockstep"], false);
}

TEST(Screening, FindsTheLayoutThatSimulatingThemAllFinds) {
  const std::string train =
      "train --cluster dgx-h100 --gpus 256 --model llama3-8b --global-batch 64 --tp 8 --cp 1 --vpp 1 --micro-batch 1 "
      "--sharding zero1 --json --set cluster.fabric.kind=leaf-spine --set cluster.fabric.routing=ecmp";
  const auto step_of = [](const std::string& line) {
    return Json::parse(command(line).out)["training"]["step_s"].get<double>();
  };
  EXPECT_NEAR(step_of(train) / step_of(train + " --simulations 100"), 1, 0.005);
}

TEST(Limits, ACollectiveThatWouldNotFitInMemoryIsRefused) {
  EXPECT_THAT(refusal(R"({"cluster": {"from": "dgx-h100", "nodes": 16384}, "collective": {"sizes": ["64GiB"]},
                          "nccl": {"env": {"NCCL_ALGO": "Tree", "NCCL_MIN_NCHANNELS": 32}}})"),
              testing::HasSubstr("fit in memory"));
}

}  // namespace
}  // namespace gradwire::test
