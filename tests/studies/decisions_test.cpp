#include <fmt/core.h>
#include <gmock/gmock.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "io/scenario_reader.h"
#include "scenario/budget.h"
#include "studies/compare.h"
#include "studies/gaussian_process.h"
#include "studies/plan.h"
#include "studies/run.h"
#include "studies/size_search.h"
#include "tests/support.h"

namespace gradwire {
namespace {

using testing::HasSubstr;
using testing::Not;

constexpr std::string_view kPricedRun = R"({"cluster": "cloud-h100", "training": {"model": "llama3-8b", "gpus": 64,
    "tp": 2, "sequence_parallel": true, "global_batch": 64, "tokens": "1T"}})";

Result priced(const test::Changes& changes = {}) {
  return simulate(read_scenario(test::scenario(kPricedRun, changes)));
}

TEST(GaussianProcess, FollowsItsObservationsAndIsUnsureFarFromThem) {
  GaussianProcess process({{0}, {0.05}, {5}, {5.05}, {20}});
  process.expect(0);
  process.expect(2);
  process.observe(1);
  process.observe(3);
  EXPECT_NEAR(process.mean(1), 1, 0.1);
  EXPECT_NEAR(process.mean(3), 3, 0.15);
  // Only the constant term reaches so far: two values, each with variance 1.02 about it, against its prior's 1.
  EXPECT_NEAR(process.mean(4), (1 + 3) / (2 + 1.02), 0.01);
  EXPECT_GT(process.deviation(4), 3 * process.deviation(1));
}

TEST(Search, FindsTheBestLayoutWhereTheNetworkBindsAndSaysWhenItIsCutShort) {
  const Json written =
      test::scenario(R"({"cluster": {"from": "dgx-a100", "node": {"gpus": 2, "nics": 1, "nic_rate": "10Gb/s"}},
      "training": {"model": {"layers": 4, "hidden": 2048, "heads": 8}, "gpus": 8, "seq_len": 1024, "global_batch": 16}})");
  const Scenario scenario = read_scenario_to_lay_out(written);
  const LayoutSearch whole = search_layouts(scenario, {.simulations = 10000});
  ASSERT_TRUE(whole.counts.is_exhaustive);
  const double best = whole.fastest.front().training().step_s;
  EXPECT_LT(search_layouts(scenario).fastest.front().training().step_s, 1.02 * best);

  const Result hasty = simulate(with_best_layout(written, {}, {.simulations = 1}));
  const SearchCounts& counts = hasty.training().search.value();
  EXPECT_FALSE(counts.is_exhaustive);
  EXPECT_GE(counts.most_left, 1 - best / hasty.training().step_s);
  EXPECT_TRUE(has_warning(hasty.warnings, Warning::Code::kIncomplete));
}

TEST(Search, SeeksTheSmallestSizeInAFewTries) {
  for (const double needed : {5.0, 100.0, 600.0, 9000.0}) {
    std::vector<int64_t> met;
    int tries = 0;
    // Time falls as the GPUs to the power 0.9.
    seek_smallest_size(256, 8, [&](int64_t gpus) {
      ++tries;
      if (gpus >= needed) met.push_back(gpus);
      return std::pow(needed / gpus, 0.9);
    });
    EXPECT_LE(std::ranges::min(met), std::max(8.0, 1.125 * needed));
    EXPECT_LE(tries, 6);
  }
  int tries = 0;
  seek_smallest_size(256, 8, [&](int64_t /*gpus*/) { return ++tries, 3.0; });
  EXPECT_EQ(tries, 2) << "more GPUs do not help";
}

TEST(Budget, AddsFailuresOrdinarySoftwareAndSpares) {
  const Result result = priced();
  const TrainingResult& training = result.training();
  const Budget& budget = training.budget.value();
  const TrainingResult ordinary =
      priced({"training.software.overlap_tensor=backward", "training.software.overlap_parameters=false",
              "training.failures.node_mtbf=250days"})
          .training();
  EXPECT_GT(ordinary.step_s, training.step_s);
  EXPECT_NEAR(budget.days, ordinary.totals.days.value(), 1e-9);
  // A user who describes the software and the failures gets no further allowance for either.
  EXPECT_NEAR(ordinary.budget.value().days, ordinary.totals.days.value(), 1e-9);
  // 8 x 5.4 / 250 = 0.17 nodes are out on average: none 84% of the time, and at most one 99%.
  EXPECT_EQ(budget.spare_nodes, 1);
  EXPECT_NEAR(budget.dollars.value(), budget.days * 24 * 72 * 4.25, 1e-6);
  EXPECT_NEAR(budget.chance_within(budget.days_range.low), 0.1, 1e-9);
  EXPECT_NEAR(budget.chance_within(budget.days), 0.5, 1e-9);
  EXPECT_NEAR(budget.chance_within(budget.days_range.high), 0.9, 1e-9);
  EXPECT_EQ(test::simulated(resolved_json(result.scenario))["training"]["budget"]["days"], budget.days);
}

TEST(Budget, APlanTakesTheSmallestSizeThatIsLikelyToBeOnTime) {
  const Json scenario = test::scenario(R"({"cluster": "cloud-h100", "training": {"model": "gpt2-124m", "tp": 1, "pp": 1,
      "micro_batch": 8, "sharding": "zero1", "tokens": "1T"}})");
  const Plan found = plan(read_plan_request({{"scenario", scenario}, {"deadline", "2days"}}));
  ASSERT_NE(found.best(), nullptr);
  EXPECT_GE(found.best()->on_time, kLikelyOnTime);
  int64_t next_smaller = 0;
  for (const PlanOption& option : found.options) {
    if (option.site.gpus >= found.best()->site.gpus) continue;
    EXPECT_LT(option.on_time, kLikelyOnTime);
    next_smaller = std::max(next_smaller, option.site.gpus);
  }
  EXPECT_GE(next_smaller + 8, 0.8 * found.best()->site.gpus);
}

TEST(Prices, ComeForAGpuOrANodeAndDoNotOutliveTheirGpu) {
  const auto hourly = [](const std::string& change) {
    return priced({R"(cluster={"from": "dgx-h100"})", change})
        .training()
        .prices.value_or(HourlyPrices())
        .chosen.dollars;
  };
  EXPECT_DOUBLE_EQ(hourly("cluster.price_per_gpu_hour=2.5"), 64 * 2.5);
  EXPECT_DOUBLE_EQ(hourly("cluster.price_per_node_hour=2.50/GPU"), 64 * 2.5);
  EXPECT_DOUBLE_EQ(hourly("cluster.price_per_node_hour=20"), 8 * 20);
  EXPECT_EQ(hourly("cluster.node.gpu=b200"), 0);
  EXPECT_GT(hourly("cluster.node.gpu=H100_SXM"), 0);

  const std::string train =
      "train --cluster cloud-h100 --gpus 8 --model gpt2-124m --tp 1 --pp 1 --tokens 1B --micro-batch 8 ";
  EXPECT_THAT(test::command(train).out, HasSubstr("USD 4.25 a GPU-hour, USD 34.00 a node-hour (median of"));
  const test::Outcome mistaken = test::command(train + "--price 2.50");
  EXPECT_THAT(mistaken.out, Not(HasSubstr("median of")));
  EXPECT_THAT(mistaken.err, HasSubstr("--price 2.50/gpu"));
  EXPECT_THAT(test::command(train + "--price 20").err, Not(HasSubstr("/gpu")));
  EXPECT_THAT(test::command(train + "--price 2/rack").err, HasSubstr("--price 2/rack"));
}

TEST(Prices, AtItsBreakEvenPriceAnotherGpuCostsTheSame) {
  const auto options = [](const std::string& prices) {
    return Json::parse(test::command("plan --cluster cloud-h100,cloud-a100 --gpus 8 --model gpt2-124m --tp 1 --pp 1 "
                                     "--tokens 1B --json --price " +
                                     prices)
                           .out)["options"];
  };
  const Json first = options("3/gpu,9/gpu");
  const double price = first[1]["break_even_usd_per_gpu_hour"];
  const Json level = options(fmt::format("3/gpu,{}/gpu", price));
  EXPECT_NEAR(level[0]["cost_usd"].get<double>() / level[1]["cost_usd"].get<double>(), 1, 1e-9);
}

Comparison compared_on(const std::string& variants, const test::Changes& changes) {
  const Json scenario = test::scenario(R"({"cluster": {"from": "dgx-a100", "node": {"gpus": 2, "nics": 1}}, "training":
      {"model": "bert-large", "gpus": 8, "micro_batch": 8, "global_batch": 64}})",
                                       changes);
  return compare(read_comparison_request({{"scenario", scenario}, {"variants", variants}, {"seeds", 1}}));
}

TEST(Verdict, ADifferenceIsRealOnlyIfItSurvivesOurErrorOnTheNetworks) {
  // At 1 Gb/s the step is all network, so it inherits nearly the whole of each transport's interval.
  const test::Changes slow{"cluster.node.nic_rate=1Gb/s"};
  const Figures headers = compared_on("roce,infiniband", slow).variants[1].judged();
  EXPECT_GT(headers.speedup_range.high / headers.speedup_range.low, 1.05);
  EXPECT_FALSE(headers.is_really_faster() || headers.is_really_slower());

  const Comparison doubled = compared_on("base,fast:cluster.node.nic_rate=2Gb/s", slow);
  EXPECT_TRUE(doubled.variants[1].judged().is_really_faster());
  const auto more = std::ranges::find(doubled.what_ifs, WhatIf::kMoreNics, &ChangedComparison::change);
  ASSERT_NE(more, doubled.what_ifs.end());
  EXPECT_NEAR(more->speedups[1].value(),
              compared_on("base,fast:cluster.node.nic_rate=2Gb/s", {slow[0], "cluster.node.nics=2"})
                  .variants[1]
                  .judged()
                  .speedup,
              1e-9);
}

TEST(Verdict, ASurveyHasACellForEveryWorkloadAndVariant) {
  const test::Outcome outcome = test::command(
      "compare --survey --cluster dgx-b200 --gpus 16 --variants base,roce --simulations 1 "
      "--tp 1 --cp 1 --vpp 1 --global-batch 16 --json");
  const Json workloads = Json::parse(outcome.out)["workloads"];
  ASSERT_EQ(workloads.size(), 7);
  for (const Json& workload : workloads)
    EXPECT_EQ(workload.at("variants").at(1)["own_layout"]["speedup_range"].size(), 2);
}

TEST(Breakdown, ComputeSplitsIntoGemmsAttentionAndTheRest) {
  const TrainingResult whole = priced().training();
  const ComputeSplit& parts = whole.compute;
  EXPECT_NEAR(parts.gemms_s + parts.attention_s + parts.other_s, in_seconds(whole.breakdown.front().time), 1e-9);
  // The same tokens in sequences of half the length need the same GEMMs and half the attention.
  const ComputeSplit halves =
      priced({"training.seq_len=4096", "training.micro_batch=2", "training.global_batch=128"}).training().compute;
  EXPECT_NEAR(halves.gemms_s / parts.gemms_s, 1, 0.01);
  EXPECT_NEAR(halves.attention_s / parts.attention_s, 0.5, 0.1);
}

TEST(Breakdown, ASlowNicIsBlamedAndNotTheBubbleBehindIt) {
  const test::Changes pipeline{"training.pp=4", "training.tp=4", R"(cluster={"from": "dgx-h100"})"};
  test::Changes faulty = pipeline;
  faulty.emplace_back(R"(cluster.faults=[{"kind": "slow-nic", "node": 3, "factor": 0.01}])");
  const Result result = priced(faulty);
  ASSERT_GT(result.training().step_s, 1.5 * priced(pipeline).training().step_s);
  EXPECT_TRUE(is_transfer(result.training().bottleneck));
  EXPECT_THAT(describe_bottleneck(result.training(), *result.cluster), HasSubstr("node 3 NIC 0"));
}

}  // namespace
}  // namespace gradwire
