#include "studies/plan.h"

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <atomic>
#include <map>
#include <nlohmann/json.hpp>
#include <thread>

#include "io/layout_keys.h"
#include "io/scenario_reader.h"
#include "report/plan.h"
#include "sim/error.h"
#include "studies/layout_search.h"
#include "studies/layouts.h"
#include "studies/run.h"
#include "tests/support.h"
#include "validate/cases.h"

namespace gradwire {
namespace {

using testing::AllOf;
using testing::HasSubstr;

constexpr std::string_view kRunToPlan =
    R"({"cluster": {"from": "aws-p4d"}, "training": {"model": {"layers": 6, "hidden": 6144, "heads": 12},
    "gpus": 16, "seq_len": 2048, "global_batch": 16, "tokens": "10B"}})";

Json planned(Json request) {
  request["scenario"] = test::scenario(kRunToPlan);
  return to_json(plan(read_plan_request(request)));
}

Json laid_out_best(const Json& scenario) { return *with_best_layout(scenario).scenario; }

double step_seconds_of(const Json& scenario) {
  return test::simulated(scenario, {.network_cost = false})["training"]["step_s"];
}

TEST(Plan, BoundsHoldSoPruningKeepsTheBestLayout) {
  for (const char* change : {"training.software_year=2026", "training.software_year=2021",
                             R"(training.model={"layers": 4, "hidden": 2048, "heads": 2, "experts": 4, "top_k": 2})"}) {
    const Json scenario = test::scenario(kRunToPlan, {change});
    double best = kUnlimited;
    for (const LayoutCandidate& candidate : candidate_layouts(read_scenario_to_lay_out(scenario), {})) {
      const Json written = with_layout(scenario, candidate.choice);
      const double step = step_seconds_of(written);
      EXPECT_LE(candidate.least_step_seconds, step) << written;
      if (candidate.fits()) best = std::min(best, step);
    }
    const LayoutSearch search = search_layouts(read_scenario_to_lay_out(scenario), {.simulations = 1000});
    EXPECT_EQ(search.fastest.front().training().step_s, best);
    EXPECT_LT(search.counts.simulated, search.counts.fitting);
    EXPECT_TRUE(search.counts.is_exhaustive);
    EXPECT_LE(step_seconds_of(laid_out_best(scenario)), best / 0.99);
  }
}

TEST(Plan, TrainComesNearALongSearchForAMixtureOfExperts) {
  const Json scenario =
      test::scenario(R"({"cluster": "aws-p4de", "training": {"model": "mixtral-8x22b", "gpus": 256}})");
  const double best =
      search_layouts(read_scenario_to_lay_out(scenario), {.simulations = 96}).fastest.front().training().step_s;
  EXPECT_LT(step_seconds_of(laid_out_best(scenario)), 1.05 * best);
}

TEST(Plan, AJobAmongOthersGetsTheLayoutThatItWouldAlone) {
  const Json alone = with_missing_layout(test::scenario(kRunToPlan)).scenario->at("training");
  Json shared = test::scenario(R"({"cluster": {"from": "aws-p4d", "nodes": 4},
      "jobs": [{"nodes": 2, "collective": {"sizes": "1MiB"}}, {"nodes": 2}]})");
  shared["jobs"][1]["training"] = test::scenario(kRunToPlan)["training"];
  EXPECT_EQ(with_missing_layout(shared).scenario->at("jobs")[1]["training"], alone);
}

TEST(Plan, TheAnswerDoesNotDependOnTheThreads) {
  const PlanRequest request = read_plan_request({{"scenario", test::scenario(kRunToPlan, {"training.gpus=8"})}});
  EXPECT_EQ(to_json(plan(request, {.threads = 1})), to_json(plan(request, {.threads = 7})));
}

TEST(Plan, KeysThatAreGivenAreKept) {
  const Json chosen =
      laid_out_best(test::scenario(kRunToPlan, {"training.tp=4", "training.recompute=full"}))["training"];
  EXPECT_EQ(chosen["tp"], 4);
  EXPECT_EQ(chosen["recompute"], "full");
}

TEST(Plan, OnlyADefaultBatchMovesToSuitTheGpus) {
  const std::string_view odd =
      R"({"cluster": "dgx-h100", "training": {"model": "gpt2-124m", "gpus": 24, "tp": 1, "pp": 1}})";
  EXPECT_EQ(laid_out_best(test::scenario(odd))["training"]["global_batch"], 21 * 24);
  EXPECT_THROW(laid_out_best(test::scenario(odd, {"training.global_batch=512"})), InputError);
}

TEST(Plan, LimitsDecideBetweenCheapAndFast) {
  const Json sizes{{"gpus", {1, 8, 32}}, {"simulations", 24}};
  const Json free = planned(sizes);
  ASSERT_EQ(free["options"].size(), 2);
  EXPECT_THAT(free["dropped"].dump(), AllOf(HasSubstr("\"gpus\":1,"), HasSubstr("no layout fits")));
  const Json& cheap = free["options"][0];
  const Json& fast = free["options"][1];
  ASSERT_LT(cheap["cost_usd"], fast["cost_usd"]);
  ASSERT_GT(cheap["days"], fast["days"]);
  EXPECT_TRUE(cheap["on_frontier"] == true && fast["on_frontier"] == true);
  EXPECT_EQ(step_seconds_of(cheap["scenario"]), cheap["step_s"]);

  const auto best_under = [&](const Json& limits) {
    Json request = sizes;
    request.update(limits);
    return planned(request)["best"];
  };
  const std::string deadline = fmt::format("{} days", fast["days"].get<double>() * 1.01);
  const double budget = cheap["cost_usd"].get<double>() * 1.01;
  EXPECT_EQ(best_under({{"deadline", deadline}})["gpus"], 32);
  EXPECT_EQ(best_under({{"budget", budget}})["gpus"], 8);
  EXPECT_EQ(best_under({{"budget", 1e9}})["gpus"], 32);
  EXPECT_TRUE(best_under({{"deadline", deadline}, {"budget", budget}}).is_null());
}

TEST(Plan, ADearerTwinIsOffTheFrontier) {
  const Json result = planned({{"clusters", {{{"price_per_node_hour", 20}}, {{"price_per_node_hour", 10}}}}});
  EXPECT_EQ(result["best"]["cluster"], "aws-p4d #2");
  EXPECT_EQ(result["options"][1]["on_frontier"], false);
}

TEST(Plan, PrintsTheSettingsOfItsFramework) {
  const std::string line =
      "plan --cluster dgx-h100 --gpus 32 --model llama3-8b --global-batch 16 --tp 2 --pp 4 --vpp 1 --cp 1 "
      "--micro-batch 1 --recompute none ";
  EXPECT_THAT(test::command(line).out,
              AllOf(HasSubstr("--tensor-model-parallel-size 2"), HasSubstr("--pipeline-model-parallel-size 4"),
                    HasSubstr("--global-batch-size 16")));
  EXPECT_THAT(test::command(line + "--set training.layers_per_stage=[9,9,9,5]").out,
              HasSubstr("'Ettttttttt|ttttttttt|ttttttttt|tttttL'"));
  EXPECT_THAT(test::command(line + "--framework fsdp").out,
              AllOf(HasSubstr("data_parallel_shard_degree 4"), HasSubstr("--training.local_batch_size 4")));
}

TEST(Plan, RefusesWhatItCannotRank) {
  const auto refusal = [](const std::string& rest) {
    const test::Outcome outcome = test::command("plan --gpus 8 --model gpt2-124m --global-batch 8 " + rest);
    return outcome.status == 2 ? outcome.err : "accepted";
  };
  EXPECT_THAT(refusal("--cluster aws-p5 --deadline 3days"), HasSubstr("training.tokens"));
  EXPECT_THAT(refusal("--cluster aws-p5 --set cluster.price_per_node_hour=null --tokens 1B --budget 1M"),
              HasSubstr("price_per_node_hour"));
  EXPECT_THAT(refusal("--cluster aws-p5,dgx-h10"), HasSubstr("dgx-h100"));
  EXPECT_THAT(refusal("--cluster aws-p5 --tp 5"), HasSubstr("training.tp"));
}

TEST(Plan, TrainPricesARunOnOneScreen) {
  const test::Outcome outcome =
      test::command("train --cluster oci-bm-gpu4.8 --gpus 16 --model gpt3-6.7b --global-batch 64 --tokens 300B");
  EXPECT_THAT(outcome.out, AllOf(HasSubstr(" days"), HasSubstr("USD "), HasSubstr("MFU"), HasSubstr("Layout"),
                                 testing::Not(HasSubstr("NOT FIT"))));
  EXPECT_LE(std::ranges::count(outcome.out, '\n'), 30);
}

TEST(Plan, TheFirstRankedOfVtrainsLayoutsIsNearTheMeasuredBest) {
  // By model size: predicted and measured seconds.
  std::map<int, std::vector<std::pair<double, double>>> runs;
  for (const Case& one : load_cases({.kinds = {CaseKind::kTraining}, .match = "vtrain-multi"})) {
    runs[(*one.scenario)["training"]["model"]["hidden"]].emplace_back(step_seconds_of(*one.scenario), one.times.at(0));
  }
  EXPECT_EQ(runs.size(), 3);
  for (const auto& [hidden, layouts] : runs) {
    const double chosen = std::ranges::min(layouts).second;
    const double best = std::ranges::min(layouts, {}, &std::pair<double, double>::second).second;
    fmt::print("hidden size {}, {} layouts: the first ranked is {:.1f}% slower than the best\n", hidden, layouts.size(),
               100 * (chosen / best - 1));
    EXPECT_LT(chosen / best, 1.05);
  }
}

TEST(Parallel, ThrowsTheEarliestErrorAndStopsWhenCancelled) {
  const auto failing = [](size_t index) {
    if (index >= 3) throw InputError(std::to_string(index));
  };
  EXPECT_THAT([&] { parallel_for(100, failing, {.threads = 4}); },
              testing::ThrowsMessage<InputError>(testing::StrEq("3")));

  std::atomic<size_t> started = 0;
  const auto slow = [&](size_t /*index*/) {
    ++started;
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  };
  EXPECT_THROW(parallel_for(10000, slow, {2, [](size_t, size_t) { throw InputError("cancelled"); }}), InputError);
  EXPECT_LT(started, 10000);
}

}  // namespace
}  // namespace gradwire
