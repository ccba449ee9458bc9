#include <fmt/core.h>
#include <gmock/gmock.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "io/catalog.h"
#include "io/embedded.h"
#include "io/files.h"
#include "studies/calibrate.h"
#include "studies/fitting/least_squares.h"
#include "tests/support.h"
#include "validate/intervals.h"
#include "validate/pairs.h"
#include "validate/refit.h"
#include "validate/validate.h"

namespace gradwire::test {
namespace {

using testing::HasSubstr;

// time = latency + size / rate, with 5 and 2 behind the measurements. The third unknown does nothing.
ResidualBlock straight_line(const std::vector<double>& sizes, double factor = 1) {
  ResidualBlock block{.unknowns = {0, 1, 2}};
  for (const double size : sizes) block.observations.push_back({factor * (5 + size / 2), 0.02, 5});
  block.predict = [sizes](const std::vector<double>& values) {
    std::vector<double> times = sizes;
    for (double& time : times) time = values[0] + time / values[1];
    return times;
  };
  return block;
}

RobustFit converged_line(const std::vector<ResidualBlock>& blocks, double highest_rate = 10) {
  RobustFit fit({{2, 0, 20}, {1, 0.5, highest_rate}, {3, 1, 100}}, blocks);
  while (fit.improve(5)) fit.linearise();
  return fit;
}

TEST(RobustFit, RecoversALineDespiteAnOutlierAndSaysWhatItCannotKnow) {
  const RobustFit fit = converged_line({straight_line({0, 1, 2, 10, 100, 300, 1000, 3000}), straight_line({500}, 10)});
  EXPECT_NEAR(fit.values()[0], 5, 0.05);
  EXPECT_NEAR(fit.values()[1], 2, 0.02);
  EXPECT_NEAR(fit.values()[2], 3, 1e-9);
  EXPECT_LT(fit.posterior_deviation_ratios()[1], 0.05);
  EXPECT_NEAR(fit.posterior_deviation_ratios()[2], 1, 1e-9);
}

TEST(RobustFit, StaysInsideItsBounds) {
  EXPECT_NEAR(converged_line({straight_line({0, 1000, 2000})}, 1.5).values()[1], 1.5, 1e-9);
}

TEST(RobustFit, ForgetsWhatOnlyALeftOutBlockKnew) {
  const RobustFit fit = converged_line({straight_line({0, 0}), straight_line({1000, 2000})});
  const std::vector<double> values = fit.values_without({false, true});
  EXPECT_NEAR(values[0], 5, 0.05);
  EXPECT_NEAR(values[1], 1, 1e-6) << "its prior";
}

TEST(RobustFit, LeavingOutABlockThatKnewNothingChangesNothingEvenBeforeConvergence) {
  ResidualBlock mute = straight_line({0});
  mute.unknowns.clear();
  RobustFit fit({{2, 0, 20}, {1, 0.5, 10}, {3, 1, 100}}, {straight_line({0, 10, 1000}), mute});
  fit.improve(1);
  EXPECT_THAT(fit.values_without({false, true}), testing::Pointwise(testing::DoubleNear(1e-9), fit.values()));
}

constexpr const char* kTwoNodeRing = R"({"cluster": {"from": "azure-ndv4", "nodes": 2},
    "nccl": {"env": {"NCCL_ALGO": "Ring", "NCCL_PROTO": "Simple", "NCCL_MIN_NCHANNELS": "8"}},
    "collective": {"gpus_per_node": 1, "sizes": [8, 64, 512, 4096, 134217728, 268435456, 1073741824]}})";

// A case whose measurement is `factor` times what the simulator gives with `truth` changed.
std::string simulated_case(const std::string& source, double factor, const std::vector<std::string>& truth = {}) {
  Json line{{"source_group", source}, {"scenario", scenario(kTwoNodeRing)}};
  const Json result = run(kTwoNodeRing, truth);
  for (const Json& point : result["collective"]["points"])
    line["measured"]["time_us"].push_back(factor * point["time_us"].get<double>());
  return line.dump() + "\n";
}

TEST(Validate, AveragesWithinASourceFirstAndGatesOnTheResult) {
  const Scratch scratch;
  // The errors are 50%, 0% and 100%.
  const std::string file =
      scratch.write("cases.jsonl", simulated_case("a", 2) + simulated_case("a", 1) + simulated_case("b", 0.5));
  const Scores scores = validate({.selection = {.file = file}}).kinds.at(0).scores;
  EXPECT_EQ(scores.overall.at(Metric::kSmall), 62.5);
  EXPECT_EQ(scores.overall.at(Metric::kLarge), 62.5);
  EXPECT_EQ(scores.overall.at(Metric::kOutsideRange), 75);
  EXPECT_EQ(scores.worst.at(0).id, file + ":3");

  EXPECT_EQ(command("validate --max large=63 " + file).status, 0);
  EXPECT_EQ(command("validate --max collectives.large=62 " + file).status, 1);
  EXPECT_EQ(command("validate --max medium=99 " + file).status, 1) << "nothing measures it";
  EXPECT_THAT(command("validate --max larg=7 " + file).err, HasSubstr("large"));
}

TEST(Validate, CountsAFailureAsAllWrongAndNamesABadLine) {
  const Scratch scratch;
  const std::string common = R"({"common": {"scenario": {"cluster": "no-such", "collective": {"sizes": [8]}}}})"
                             "\n";
  const Validation result =
      validate({.selection = {.file = scratch.write("a", common + R"({"measured": {"time_us": [1]}})")}});
  EXPECT_EQ(result.kinds.at(0).scores.overall.at(Metric::kSmall), 100);
  EXPECT_FALSE(result.passed());

  const Outcome refused = command("validate " + scratch.write("b", common + R"({"measured": {"time_us": [1, 2]}})"));
  EXPECT_EQ(refused.status, 2);
  EXPECT_THAT(refused.err, HasSubstr("b:2: measured.time_us"));
}

TEST(Refit, FindsTheConstantBehindTheCasesAndChangesNothingElse) {
  const Scratch scratch;
  const Constant& constant = default_constants().at("infiniband.latency");
  const double truth = (constant.value + constant.high) / 2;
  const std::string change = fmt::format("cluster.constants.infiniband.latency={}", truth);
  // Enough sources to outweigh the prior.
  std::string cases;
  for (const char* source : {"a", "b", "c", "d", "e", "f", "g", "h"}) cases += simulated_case(source, 1, {change});
  const std::string file = scratch.write("cases", cases);
  const Refit result = refit(read_refit_request({{"file", file}, {"constants", "infiniband.latency"}}));

  const double fitted = result.kinds.at(0).constants.at(0).after;
  EXPECT_NEAR(fitted, truth, 0.05 * truth);
  const std::string path = "models/data/transport.json";
  Json expected = embedded_json(path);
  expected["infiniband.latency"]["value"] = fitted;
  ASSERT_EQ(result.files.size(), 1);
  EXPECT_EQ(result.files[0].path, path);
  EXPECT_EQ(Json::parse(result.files[0].text), expected);
}

TEST(Refit, KeepsAFilesLayout) {
  EXPECT_EQ(with_constant_value("{\"a.b\": {\"value\": 1.0},\n \"b\":  {\"value\": 2e-1, \"low\": 0}}", "b", 0.25),
            "{\"a.b\": {\"value\": 1.0},\n \"b\":  {\"value\": 0.25, \"low\": 0}}");
}

TEST(Refit, TheIntervalCountsEachSourceAlike) {
  // Eight sources ask for 80% x 9 / 8 = 90%. Six agree with their predictions and hold 75%, however many runs they
  // have. The other two hold 2.5% with each run, the squares of 0.6 to 1.5, so six of those are needed.
  std::vector<SourcedRatio> ratios(100, {"many", 1});
  for (const char* source : {"a", "b", "c", "d", "e"}) ratios.push_back({source, 1});
  for (int i = 6; i <= 15; ++i) ratios.push_back({i % 2 == 0 ? "even" : "odd", i * i / 100.0});
  const Range factors = interval_of(ratios);
  EXPECT_DOUBLE_EQ(factors.low, 0.36);
  EXPECT_DOUBLE_EQ(factors.high, 1.21);
}

TEST(Refit, AStepsErrorCountsInUnitsOfItsUncertainty) {
  // Twice the uncertainty and the square of the ratio are the same error.
  std::vector<Case> cases;
  std::vector<Prediction> left_out;
  for (const auto& [source, ratio, uncertainty] : {std::tuple{"a", 1.25, 1.0}, {"b", 1.25 * 1.25, 2.0}}) {
    cases.push_back({.id = source, .kind = CaseKind::kTraining, .source = source, .times = {ratio}});
    left_out.push_back({.times = {1}, .regime = Regime::kDense, .profile = {.uncertainty = uncertainty}});
  }
  ValidatedErrors errors{.factors = {{Regime::kDense, {Range()}}, {Regime::kExperts, {Range()}}}};
  renew_intervals(cases, left_out, errors);
  for (const auto& [regime, bands] : errors.factors) {
    EXPECT_DOUBLE_EQ(bands.front().low, 1);
    EXPECT_NEAR(bands.front().high, 1.25, 0.0011);
  }
}

TEST(Constants, AreCompiledInAsTheirFilesHaveThem) {
  size_t count = 0;
  for (const EmbeddedFile& file : embedded_files()) {
    if (!file.path.starts_with("models/data/")) continue;
    const Json entries = embedded_json(file.path);
    for (const auto& [name, entry] : entries.items()) {
      ++count;
      if (!entry.contains("value")) {
        EXPECT_THAT(former_constants().at(name),
                    testing::FieldsAre(entry.value("renamed_to", ""), entry.value("retired", "")));
        continue;
      }
      const double value = entry["value"];
      EXPECT_THAT(default_constants().at(name),
                  testing::FieldsAre(value, entry.value("unit", ""), entry.value("status", ""),
                                     entry.value("source", ""), entry.value("low", value), entry.value("high", value),
                                     entry.value("fitted_to", ""), entry.value("prior", value), testing::_));
    }
  }
  EXPECT_EQ(count, default_constants().table().size() + former_constants().size());
}

TEST(Refit, EveryConstantOfAFitStatesItsPriorInsideItsRange) {
  int at_bound = 0;
  for (const auto& [name, constant] : default_constants().table()) {
    if (constant.fitted_to.empty()) continue;
    EXPECT_EQ(constant.status, "fitted") << name;
    EXPECT_TRUE(constant.low <= constant.prior && constant.prior <= constant.high) << name;
    at_bound += constant.value <= constant.low || constant.value >= constant.high ? 1 : 0;
  }
  EXPECT_LE(at_bound, 2) << "a constant on a bound is a mechanism that is missing";
}

TEST(Validate, PairsRunsOfOneSourceThatDifferInOneSetting) {
  const auto run_with = [](const char* source, const Changes& changes) {
    return Case{.source = source,
                .scenario = std::make_shared<Json>(scenario(R"({"training": {"tp": 2}})", changes)),
                .times = {1}};
  };
  const std::vector<Case> cases{run_with("a", {}), run_with("a", {"training.precision=fp8"}),
                                run_with("a", {"training.tp=4"}), run_with("b", {"training.precision=fp16"}),
                                run_with("a", {"training.precision=fp8", "training.sharding=zero3"})};
  EXPECT_THAT(pairs_of(cases), testing::ElementsAre(std::pair<size_t, size_t>(0, 1), std::pair<size_t, size_t>(1, 4)));
}

TEST(Calibrate, RecoversTheConstantThatMadeTheDataAndWritesAClusterThatUsesIt) {
  const Scratch scratch;
  const std::string truth = "cluster.constants.infiniband.efficiency=0.6";
  const std::string output = scratch.path("out.json");
  const Outcome outcome = command(fmt::format("calibrate --cluster azure-ndv4 {} -o {} --json",
                                              scratch.write("cases", simulated_case("a", 1, {truth})), output));
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  const Json result = Json::parse(outcome.out);
  ASSERT_EQ(result["fitted"].size(), 1);
  EXPECT_EQ(result["fitted"][0]["name"], "infiniband.efficiency");
  EXPECT_NEAR(result["fitted"][0]["value"], 0.6, 0.01);
  EXPECT_THAT(result["undetermined"].get<Names>(), testing::Contains("pcie.efficiency"));
  EXPECT_GT(result["left_out"]["large"]["before"]["median"], 20);
  EXPECT_LT(result["left_out"]["large"]["after"]["median"], 2);

  const std::vector<std::string> unseen{"cluster.nodes=4", "collective.sizes=[\"4GiB\"]"};
  const double real = time_us(kTwoNodeRing, {unseen[0], unseen[1], truth});
  EXPECT_NEAR(time_us(kTwoNodeRing, {unseen[0], unseen[1], "cluster.from=" + output}), real, 0.02 * real);
}

TEST(Calibrate, FitsAGpuToItsKernels) {
  const Scratch scratch;
  Json probe{{"format", "gradwire-probe"}, {"version", 1}, {"mode", "kernels"}};
  // Large copies at 60% of an H100's 3.35 TB/s.
  for (int gigabytes = 2; gigabytes < 8; ++gigabytes)
    probe["memory"].push_back({{"moved_bytes", gigabytes * 1e9}, {"time_us", gigabytes * 1e3 / (0.6 * 3.35)}});
  const Calibration result =
      calibrate(read_calibration_request({{"cluster", "dgx-h100"}, {"logs", scratch.write("k.json", probe.dump())}}));
  EXPECT_NEAR((*result.cluster)["constants"]["gpu.memory_efficiency"], 0.6, 0.01);
}

TEST(Calibrate, FitsToTrainingSteps) {
  const Scratch scratch;
  const char* const text = R"({"cluster": {"from": "dgx-a100", "nodes": 1}, "training": {"gpus": 1, "seq_len": 2048,
      "model": {"layers": 2, "hidden": 8192, "heads": 64, "vocab": 8192}, "global_batch": 8, "micro_batch": 4}})";
  const std::string slower = "cluster.constants.gpu.ampere.gemm_efficiency=0.6";
  const double step = run(text, {slower})["training"]["step_s"];
  const Json line{{"scenario", {{"training", scenario(text)["training"]}}}, {"measured", {{"step_s", step}}}};
  const Calibration result =
      calibrate(read_calibration_request({{"cluster", "dgx-a100"}, {"logs", scratch.write("steps", line.dump())}}));
  EXPECT_GT(result.inputs.at(0).median_error_before, 10);
  EXPECT_LT(result.inputs.at(0).median_error_after, 2);
  EXPECT_TRUE(has_warning(result.warnings, Warning::Code::kUnvalidated)) << "there are too few points";
}

}  // namespace
}  // namespace gradwire::test
