// What studies do to save time, against the plain way.
#include <fmt/core.h>
#include <gmock/gmock.h>

#include <nlohmann/json.hpp>
#include <random>
#include <set>
#include <thread>

#include "io/layout_keys.h"
#include "io/scenario_reader.h"
#include "scenario/simulate.h"
#include "sim/memo.h"
#include "studies/layout_search.h"
#include "tests/support.h"

namespace gradwire::test {
namespace {

TEST(Memo, ThreadsDoOneWorkOnceButRetryOneThatFailed) {
  Memo memo;
  std::atomic<int> attempts = 0;
  std::atomic<int> answers = 0;
  const auto work = [&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    if (++attempts == 1) throw InputError("the first attempt fails");
    return 7;
  };
  const auto ask = [&](size_t /*index*/) {
    try {
      answers += memo.recall_or(1, work);
    } catch (const InputError&) {
      return;
    }
  };
  parallel_for(4, ask, {.threads = 4});
  EXPECT_EQ(attempts, 2);
  EXPECT_EQ(answers, 3 * 7);
}

// A signature that leaves something out gives the result from before the change.
TEST(Memo, ChangesNoResultWhicheverConstantChanges) {
  constexpr std::string_view kSweep = R"({"cluster": {"from": "dgx-h100", "nodes": 3, "node": {"gpus": 2, "nics": 2}},
      "collective": {"sizes": ["4KiB", "1MiB", "32MiB"]}})";
  constexpr std::string_view kStep = R"({"cluster": {"from": "dgx-h100", "nodes": 2, "node": {"gpus": 4, "nics": 2}},
      "training": {"model": {"layers": 4, "hidden": 1024}, "seq_len": 1024, "global_batch": 8, "tp": 2, "pp": 2}})";
  const std::vector<Json> scenarios{
      scenario(kSweep),
      scenario(kSweep, {"cluster.transport=efa", "collective.op=alltoall"}),
      scenario(kSweep, {"cluster.transport=slingshot"}),
      scenario(kSweep, {"cluster.transport=roce", "cluster.fabric.nodes_per_leaf=1", "cluster.fabric.routing=spray"}),
      scenario(kSweep, {"cluster.transport=fast-socket", "cluster.socket.flow_spread=0.3", "cluster.socket.cores=4"}),
      scenario(kStep)};
  for (const Json& written : scenarios) {
    Memo memo;
    const Result first = simulate(read_scenario(written), {.memo = &memo});
    const size_t within_one = memo.recalls();
    size_t changes = 0;
    for (const auto& [name, constant] : first.scenario.cluster.constants.table()) {
      if (!constant.was_read || constant.low == constant.high) continue;
      Json changed = written;
      const double far_end = 2 * constant.value > constant.low + constant.high ? constant.low : constant.high;
      changed["cluster"]["constants"][name] = (constant.value + far_end) / 2;
      ASSERT_TRUE(simulated(changed, {.memo = &memo}) == simulated(changed)) << name << " in " << written;
      ++changes;
    }
    EXPECT_GT(changes, 10) << written;
    EXPECT_GT(memo.recalls(), (changes + 1) * within_one) << written;
  }
}

TEST(StepEstimate, IsLittleAboveTheWholeStepIfAtAll) {
  std::mt19937 random(5);
  const auto any_of = [&](std::initializer_list<int> values) { return values.begin()[random() % values.size()]; };
  for (int trial = 0; trial < 24; ++trial) {
    const int pp = any_of({1, 2, 4, 8});
    const int tp = any_of({1, 2, 4});
    const Json written = scenario(
        R"({"cluster": {"from": "dgx-a100", "nodes": 8}, "training": {"model": "llama3-8b", "micro_batch": 1},
            "shortcuts": {"skip_periods": false}})",
        {fmt::format("training.tp={}", tp), fmt::format("training.pp={}", pp),
         fmt::format("training.vpp={}", pp > 1 ? any_of({1, 2, 4}) : 1),
         fmt::format("training.global_batch={}", 64 / tp / pp * any_of({48, 96, 192})),
         fmt::format("training.seq_len={}", any_of({1024, 4096})),
         fmt::format("training.sharding={}", pp > 1 ? "zero1" : "zero3"),
         fmt::format("cluster.node.nic_rate={}Gb/s", any_of({5, 25, 200}))});
    const Scenario whole = read_scenario(written);
    const std::optional<double> estimate = estimate_step_seconds(whole);
    ASSERT_TRUE(estimate) << written;
    EXPECT_THAT(*estimate / simulate(whole, {.network_cost = false}).training().step_s,
                testing::AllOf(testing::Gt(0.8), testing::Lt(1.02)))
        << written;
  }
}

TEST(StepEstimate, LeadsASearchToTheSameLayoutsAsSimulatingEach) {
  constexpr std::string_view kLongSteps = R"({"cluster": {"from": "dgx-a100", "nodes": 4}, "training": {
      "model": "llama3-8b", "seq_len": 1024, "global_batch": 1024, "pp": 8, "cp": 1}})";
  for (const char* rate : {"cluster.node.nic_rate=10Gb/s", "cluster.node.nic_rate=15Gb/s"}) {
    const auto search = [&](const char* shortcut) {
      return search_layouts(read_scenario_to_lay_out(scenario(kLongSteps, {rate, shortcut})), {.wanted = 2});
    };
    const LayoutSearch screened = search("shortcuts.screen=true");
    const LayoutSearch plain = search("shortcuts.screen=false");
    ASSERT_EQ(screened.fastest.size(), 2);
    for (size_t place = 0; place < 2; ++place)
      EXPECT_EQ(screened.fastest[place].training().step_s, plain.fastest.at(place).training().step_s) << rate;
    EXPECT_GT(screened.only_screened, 0) << rate;
    EXPECT_EQ(plain.only_screened, 0) << rate;
  }
}

TEST(Search, TimesALayoutWithTheBucketThatItWouldGetIfGiven) {
  const Json open = scenario(R"({"cluster": {"from": "dgx-h100", "nodes": 32}, "training": {"model": "llama3-8b",
      "global_batch": 256, "micro_batch": 1, "cp": 1, "vpp": 1, "sharding": "zero1"}})");
  std::set<Bytes> buckets;
  for (const Result& searched : search_layouts(read_scenario_to_lay_out(open), {.wanted = 3}).fastest) {
    const Result given = simulate(read_scenario(with_layout(open, searched.scenario.training().layout_choice())));
    EXPECT_EQ(searched.training().step_s, given.training().step_s);
    buckets.insert(given.scenario.training().run.software.bucket);
  }
  EXPECT_GT(buckets.size(), 1);
}

// Closed forms are furthest off for a slow NVLink.
TEST(ScreenedDiagnosis, NamesTheFaultThatSimulatingThemAllNames) {
  const Scratch scratch;
  constexpr std::string_view kCluster = "--cluster dgx-h100 --set cluster.node.gpus=4 --set cluster.node.nics=4";
  constexpr std::string_view kFault = R"('cluster.faults=[{"kind": "slow-nvlink", "rank": 5, "factor": 0.15}]')";
  const std::string log = scratch.write(
      "log", command(fmt::format("collective {} --nodes 32 -b 64K -e 256M -f 64 --set {}", kCluster, kFault)).out);
  const auto diagnosis = [&](bool screens) {
    return Json::parse(
        command(fmt::format("diagnose --json {} {} --set shortcuts.screen={}", log, kCluster, screens)).out);
  };
  const Json screened = diagnosis(true);
  const Json plain = diagnosis(false);
  EXPECT_THAT(screened["warnings"].dump(), testing::HasSubstr("screened"));
  EXPECT_THAT(plain["warnings"].dump(), testing::Not(testing::HasSubstr("screened")));
  const Json::json_pointer factor("/causes/0/changes/cluster/faults/0/factor");
  for (const Json* each : {&screened, &plain}) {
    EXPECT_EQ(each->at("causes").at(0).at("cause"), "slow-nvlink");
    EXPECT_NEAR(each->at(factor).get<double>(), 0.15, 0.015);
  }
}

}  // namespace
}  // namespace gradwire::test
