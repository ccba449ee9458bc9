// The model against what the probe captured on one GPU. validate/measurements/record made the files.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <map>
#include <nlohmann/json.hpp>
#include <numeric>

#include "io/catalog.h"
#include "tests/support.h"

namespace gradwire {
namespace {

std::string captures() { return "validate/measurements/"; }

Json capture(const std::string& name) { return Json::parse(std::ifstream(captures() + name + ".json")); }

// A rank is a node, and has its share of the host's cores.
Json scenario_of_capture(const Json& run) {
  Json cluster = capture("loopback-cluster");
  cluster["nodes"] = run.at("ranks");
  cluster["socket"]["cores"] = run.at("system").at("cpus").get<int>() / run.at("ranks").get<int>();
  for (const Json& rate : run.at("pacing_Gbps")) cluster["socket"]["flow_rates"].push_back(rate.dump() + "Gb/s");
  return {{"cluster", cluster}, {"nccl", run.at("nccl")}};
}

// NCCL takes loopback for a link of 10 Gb/s, and chooses by that.
constexpr const char* kAsNcclSeesLoopback = "cluster.node.nic_rate=10Gb/s";

struct CapturedPoint {
  std::string label;
  double bytes;
  Json measured;
  Json simulated;

  bool agrees_on(const char* key) const { return measured.at(key) == simulated.at(key); }
  double time_ratio() const { return simulated.at("time_us").get<double>() / measured.at("time_us").get<double>(); }
};

// The points at which NCCL logged a choice, which leaves out sends and calls of no bytes.
std::vector<CapturedPoint> simulate_captures(const std::vector<std::string>& names, const test::Changes& changes = {}) {
  std::vector<CapturedPoint> points;
  for (const std::string& name : names) {
    const Json run = capture("h100-" + name);
    std::map<std::string, std::vector<Json>> by_op;
    for (const Json& point : run.at("collectives")) {
      if (point.contains("algorithm") && point.at("bytes") > 0) by_op[point.at("op")].push_back(point);
    }
    for (const auto& [op, measured] : by_op) {
      Json scenario = scenario_of_capture(run);
      scenario["collective"]["op"] = op;
      for (const Json& point : measured) scenario["collective"]["sizes"].push_back(point.at("bytes"));
      const Json simulated = test::run(scenario.dump(), changes).at("collective").at("points");
      for (size_t i = 0; i < measured.size(); ++i) {
        const Json& bytes = measured[i].at("bytes");
        points.push_back({Json{name, op, bytes}.dump(), bytes.get<double>(), measured[i], simulated.at(i)});
      }
    }
  }
  return points;
}

// The runs of `record sockets` whose names begin with `series`. They force the algorithm and the protocol.
std::vector<CapturedPoint> simulate_socket_captures(const std::string& series, const test::Changes& changes = {}) {
  std::ifstream file(captures() + "h100-sockets.jsonl");
  std::string line;
  std::getline(file, line);
  const Json common = Json::parse(line).at("common").at("scenario");
  std::vector<CapturedPoint> points;
  while (std::getline(file, line)) {
    const Json run = Json::parse(line);
    const std::string name = run.at("id");
    if (!name.starts_with(series)) continue;
    Json scenario = common;
    scenario.merge_patch(run.at("scenario"));
    const Json simulated = test::run(scenario.dump(), changes).at("collective").at("points");
    for (size_t i = 0; i < simulated.size(); ++i) {
      Json measured;
      for (const auto& [key, column] : run.at("measured").items()) measured[key] = column.at(i);
      const Json& bytes = simulated[i].at("bytes");
      points.push_back({Json{name, bytes}.dump(), bytes.get<double>(), measured, simulated[i]});
    }
  }
  return points;
}

// Where the model and NCCL's log differ in any of the keys.
std::vector<CapturedPoint> disagreements(std::vector<CapturedPoint> points, const std::vector<const char*>& keys) {
  std::erase_if(points, [&](const CapturedPoint& point) {
    return std::ranges::all_of(keys, [&](const char* key) { return point.agrees_on(key); });
  });
  return points;
}

// Returns how many points it checked.
int expect_times_within(double tolerance, double from_bytes, const std::vector<CapturedPoint>& points) {
  int checked = 0;
  for (const CapturedPoint& point : points) {
    if (point.bytes < from_bytes) continue;
    EXPECT_NEAR(point.time_ratio(), 1, tolerance) << point.label;
    ++checked;
  }
  return checked;
}

// The counts of disagreements below are today's. Lower them as the model learns more of NCCL's rules.
TEST(Captures, NcclChoosesAsTheModelDoesExceptWhereLlGivesWayToSimple) {
  const auto points =
      simulate_captures({"loopback-2ranks", "loopback-3ranks", "loopback-4ranks"}, {kAsNcclSeesLoopback});
  ASSERT_EQ(points.size(), 374);
  EXPECT_LE(disagreements(points, {"algorithm", "protocol"}).size(), 12);
  const auto wrong = disagreements(points, {"algorithm", "protocol", "channels"});
  EXPECT_LE(wrong.size(), 16);
  for (const CapturedPoint& point : wrong) EXPECT_TRUE(point.bytes >= 16384 && point.bytes < 65536) << point.label;
}

TEST(Captures, NcclChoosesTheRestAsTheModelDoesWhenAnAlgorithmIsForced) {
  const auto points =
      simulate_captures({"tree-2ranks", "tree-4ranks", "ring-ll-2ranks", "ring-ll-4ranks"}, {kAsNcclSeesLoopback});
  ASSERT_EQ(points.size(), 92);
  EXPECT_LE(disagreements(points, {"algorithm", "protocol", "channels"}).size(), 1);
}

TEST(Captures, NcclSpreadsSmallCallsOverAsManyChannelsAsTheModelDoes) {
  const auto points = simulate_socket_captures("", {kAsNcclSeesLoopback});
  ASSERT_EQ(points.size(), 739);
  EXPECT_EQ(disagreements(points, {"channels"}).size(), 0);
}

TEST(Captures, OnePacedSocketSetsTheTimeOfARing) {
  const auto points = simulate_captures({"paced-4-2ranks", "paced-4-3ranks", "paced-4-4ranks"});
  EXPECT_EQ(expect_times_within(0.03, 0, points), 3 * 9);
}

// Smaller calls are missed by more, since pacing lets an idle socket send a burst.
TEST(Captures, FourPacedSocketsSetTheTimeOfALargeRing) {
  const auto points = simulate_captures(
      {"paced-1_1_1_1-2ranks", "paced-1_1_1_1-4ranks", "paced-2_2_2_2-2ranks", "paced-1_2_2_3-2ranks"});
  EXPECT_EQ(expect_times_within(0.1, 16 * test::kMebibyte, points), 4 * 5);
}

// Two ranks on one channel leave each helper thread a core. From 1 MiB on, a slice takes all four sockets.
TEST(Captures, SlicesThatTakeEveryPacedSocketRunAtTheSumOfTheirRates) {
  EXPECT_EQ(expect_times_within(0.08, test::kMebibyte, simulate_socket_captures("pieces-ring-simple-2ranks")), 4);
}

// The largest size of the series' runs that have helper threads, or of those that have none.
std::vector<CapturedPoint> largest_socket_calls(const std::string& series, bool with_helpers,
                                                const test::Changes& changes = {}) {
  std::vector<CapturedPoint> points = simulate_socket_captures(series, changes);
  std::erase_if(points, [&](const CapturedPoint& point) {
    return point.bytes < 64 * test::kMebibyte || (point.label.find("-0helpers") == std::string::npos) != with_helpers;
  });
  return points;
}

// Loopback has no NIC and large packets, so a thread's rate is set from these runs.
TEST(Captures, ALoneProxySetsTheTimeWhateverTheChannels) {
  const auto points =
      largest_socket_calls("channels", false, {R"(cluster.constants={"socket.pcie5.thread_rate": 4.2})"});
  EXPECT_EQ(expect_times_within(0.1, 0, points), 6);
}

// Each ran once, and its repeats differ by 1.4 times at the median, so only the trend is held. Single runs are missed
// by up to 2.3 times.
TEST(Captures, CoresAndThreadsLimitAHost) {
  for (const std::string series : {"channels", "cores-ring-simple-2ranks", "cores-tree"}) {
    const std::vector<CapturedPoint> points = largest_socket_calls(series, true);
    ASSERT_GE(points.size(), 5) << series;
    double sum = 0;
    for (const CapturedPoint& point : points) sum += std::abs(std::log(point.time_ratio()));
    EXPECT_LT(std::exp(sum / static_cast<double>(points.size())), 1.75) << series;
  }
}

// On two cores a rank, a call takes 0.3 ms while its messages are inline, and then a flat 5 to 13 ms. The wait is set
// from this run, and the latency is lower than a cloud's, as loopback has no NIC or switch.
TEST(Captures, MessagesThatNeedAHelperWaitForTheScheduler) {
  const auto points =
      simulate_socket_captures("steps-ring-ll-8ranks-2channels-4helpers",
                               {R"(cluster.constants={"socket.wake_wait": 500, "socket.latency": 20})"});
  ASSERT_EQ(points.size(), 18);
  for (const CapturedPoint& point : points) {
    if (point.bytes > 64 * 1024) continue;
    EXPECT_THAT(point.time_ratio(), testing::AllOf(testing::Gt(0.5), testing::Lt(2.2))) << point.label;
  }
}

test::Outcome diagnose_capture(const Json& run) {
  const test::Scratch scratch;
  return test::command("diagnose --json --cluster " + captures() + "loopback-cluster.json " +
                       scratch.write("run.json", run.dump()));
}

TEST(Captures, EveryValueWasRightAndDiagnoseWouldSayOtherwise) {
  for (const std::string name : {"loopback-2ranks", "loopback-3ranks", "loopback-4ranks", "processes-3ranks"}) {
    const Json run = capture("h100-" + name);
    EXPECT_EQ(run.at("complete"), true) << name;
    for (const Json& point : run.at("collectives")) EXPECT_EQ(point.at("wrong_values"), 0) << name << point;
  }
  Json run = capture("h100-paced-4-2ranks");
  run["collectives"] = Json::array({run["collectives"].back()});
  EXPECT_EQ(Json::parse(diagnose_capture(run).out).at("healthy"), true);
  run["collectives"][0]["wrong_values"] = 1;
  const Json verdict = Json::parse(diagnose_capture(run).out);
  EXPECT_EQ(verdict.at("healthy"), false);
  EXPECT_EQ(verdict.at("runs").at(0).at("wrong_values"), true);
}

TEST(Captures, TheTimesOfProcessesThatTookTurnsOnAGpuAreRefused) {
  const test::Outcome outcome = diagnose_capture(capture("h100-processes-3ranks"));
  EXPECT_NE(outcome.status, 0);
  EXPECT_THAT(outcome.err, testing::HasSubstr("time-sliced"));
}

// The model takes overlap_loss + interference × held ÷ all SMs of a GEMM's speed. Both constants come from this
// capture.
TEST(Captures, CopyingBlocksSlowAGemmAsMuchAsACollectiveDoesInTheModel) {
  const Json step = Json::parse(test::command("train --cluster dgx-h100 --nodes 1 --model llama3-8b --json").out);
  const double interference = step.at("constants").at("nccl.sm_interference").at("value");
  const double overlap_loss = step.at("constants").at("nccl.overlap_loss").at("value");
  const Json run = capture("h100-overlap");
  const double all_sms = run.at("gpu").at("sms");
  std::vector<double> errors;
  for (const Json& point : run.at("overlap")) {
    const double held = point.at("held_sms");
    if (point.at("holder") != "copy" || held == 0) continue;
    const double slowdown = 1 / (1 - overlap_loss - interference * held / all_sms);
    errors.push_back(std::abs(slowdown / point.at("slowdown").get<double>() - 1));
  }
  ASSERT_GE(errors.size(), 20);
  EXPECT_LT(std::reduce(errors.begin(), errors.end()) / errors.size(), 0.08);
}

// The constants come from the H200, so the H100 checks them.
class BlockCaptures : public testing::TestWithParam<const char*> {};
INSTANTIATE_TEST_SUITE_P(Hopper, BlockCaptures, testing::Values("h200-blocks", "h100-blocks"));

TEST_P(BlockCaptures, ATreesBlockSlowsWithItsBuffersAsItDoesInTheModel) {
  const Constants& constants = default_constants();
  const Rate half = constants.rate("nccl.hopper.block_rate") * constants.number("nccl.hopper.tree.block_share");
  const Json points = capture(GetParam()).at("blocks");
  ASSERT_EQ(points.size(), 4);
  for (int buffers = 2; buffers <= 4; ++buffers) {
    const double measured = points.at(buffers - 1).at("both_GBps");
    EXPECT_NEAR(in_gigabytes_per_second(half) * 2 / buffers / measured, 1, 0.15) << buffers;
  }
}

TEST_P(BlockCaptures, OneHalfOfABlockGainsAsMuchAloneAsItDoesInTheModel) {
  const Json send =
      Json::parse(test::command("collective --cluster dgx-h100 --nodes 1 --op sendrecv -b 1M --json").out);
  const Json points = capture(GetParam()).at("blocks");
  ASSERT_GE(points.size(), 4);
  double logarithms = 0;
  for (const Json& point : points) {
    for (const char* alone : {"reduce_GBps", "broadcast_GBps"})
      logarithms += std::log(point.at(alone).get<double>() / point.at("both_GBps").get<double>());
  }
  EXPECT_NEAR(send.at("constants").at("nccl.lone_direction_gain").at("value"),
              std::exp(logarithms / (2.0 * points.size())), 0.05);
}

}  // namespace
}  // namespace gradwire
