#include "studies/sweep.h"

#include <gmock/gmock.h>

#include <filesystem>
#include <nlohmann/json.hpp>
#include <sstream>

#include "app/command.h"
#include "io/files.h"
#include "report/sweep_log.h"
#include "sim/cancellation.h"
#include "sim/error.h"
#include "tests/support.h"

namespace gradwire {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

class SweepTest : public testing::Test {
 protected:
  SweepTest() { std::filesystem::create_directories(folder_); }
  ~SweepTest() override { std::filesystem::remove_all(folder_); }

  std::string path(const std::string& name) const { return folder_ / name; }

  Json swept(const char* grid, const std::string& file = "", int threads = 1) const {
    const Sweep sweep(scenario_, Json::parse(grid), {});
    SweepLog log(sweep, file);
    log.run_pending({threads});
    log.finish();
    return log.rows();
  }

  int command(const std::vector<std::string>& arguments) {
    std::istringstream in(scenario_.dump());
    Console console{in, out_, err_};
    return run_command_line(arguments, console);
  }

  Json scenario_ = Json::parse(R"({"cluster": {"node": {"gpu": "t4", "gpus": 1, "nics": 1}, "nodes": 2},
                                   "collective": {"sizes": [1024, "1MiB"]}})");
  std::filesystem::path folder_ = testing::TempDir() + "gradwire_sweep_" + std::to_string(getpid());
  std::ostringstream out_;
  std::ostringstream err_;
};

TEST_F(SweepTest, RowsAreThoseOfSingleRunsInTheGridsOrder) {
  const Json rows = swept(R"({"cluster.nodes": [2, 3], "cluster.node": [{"nic_rate": "10Gb/s"}, {"nics": 2}]})", "", 3);
  ASSERT_EQ(rows.size(), 2 * 2 * 2);
  scenario_["cluster"]["nodes"] = 3;
  scenario_["cluster"]["node"]["nic_rate"] = "10Gb/s";
  EXPECT_EQ(rows[5]["time_us"], test::simulated(scenario_)["collective"]["points"][1]["time_us"]);
}

TEST_F(SweepTest, AFailedPointIsARowAndBothFormatsHoldTheSame) {
  const char* grid = R"({"collective.op": ["=1+\"a\",\nb", "reduce"]})";
  const Json rows = swept(grid, path("a.csv"));
  ASSERT_EQ(rows.size(), 1 + 2);
  EXPECT_THAT(rows[0].value("error", ""), HasSubstr("collective.op"));
  EXPECT_TRUE(rows[0]["time_us"].is_null() && rows[1]["error"].is_null());
  EXPECT_EQ(rows, swept(grid, path("a.jsonl")));
}

TEST_F(SweepTest, AFileCutAnywhereKeepsExactlyItsWholePoints) {
  const Sweep sweep(scenario_, Json::parse(R"({"seed": [1, 2]})"), {});
  for (const std::string& file : {path("a.csv"), path("a.jsonl")}) {
    swept(R"({"seed": [1, 2]})", file);
    const std::string whole = read_file(file);
    const size_t line_end = whole.find('\n') + 1;
    const size_t first_end = whole.find('\n', whole.find("-2/2")) + 1;
    for (const size_t cut :
         {size_t{0}, size_t{3}, line_end - 1, line_end, line_end + 4, whole.find('\n', line_end) + 1, first_end - 1,
          first_end, first_end + 1, whole.rfind('\n', whole.size() - 2) + 1, whole.size() - 1, whole.size()}) {
      write_file(file, whole.substr(0, cut));
      const SweepLog log(sweep, file);
      ASSERT_EQ(log.pending().size(), size_t{cut < first_end} + size_t{cut < whole.size()}) << cut;
    }
    write_file(file, whole.substr(0, whole.size() - 9));
    swept(R"({"seed": [1, 2]})", file);
    EXPECT_EQ(read_file(file), whole);
  }
}

TEST_F(SweepTest, AGridMayGrowAndOnlyLostPointsAreTriedAgain) {
  swept(R"({"cluster.nodes": [0, 2]})", path("a.csv"));
  const Sweep sweep(scenario_, Json::parse(R"({"cluster.nodes": [3, 0, 4, 2]})"), {});
  SweepLog(sweep, path("a.csv")).add(0, lost_sweep_task(sweep.task(0), "its worker died"));
  EXPECT_THAT(SweepLog(sweep, path("a.csv")).pending(), testing::ElementsAre(0, 2));
}

TEST_F(SweepTest, OtherResultsAndOtherFilesAreLeftAlone) {
  const auto expect_refusal = [&](const std::string& file, const char* reason) {
    const std::string before = read_file(file);
    EXPECT_THAT([&] { swept(R"({"seed": [1]})", file); }, ThrowsMessage<InputError>(HasSubstr(reason)));
    EXPECT_EQ(read_file(file), before);
  };
  for (const char* text : {"notes", "name,id\nx,1\n"}) {
    write_file(path("mine.csv"), text);
    expect_refusal(path("mine.csv"), "not a sweep's row");
  }
  write_file(path("cluster.json"), scenario_["cluster"].dump());
  scenario_["cluster"] = path("cluster.json");
  swept(R"({"seed": [1]})", path("a.csv"));
  {
    const Sweep sweep(scenario_, Json::parse(R"({"seed": [1]})"), {});
    const SweepLog running(sweep, path("a.csv"));
    expect_refusal(path("a.csv"), "another sweep is writing");
  }
  write_file(path("cluster.json"), R"({"from": "dgx-h100"})");
  expect_refusal(path("a.csv"), "another scenario");
}

TEST_F(SweepTest, TheCommandReadsListsRangesAndVersions) {
  ASSERT_EQ(command({"sweep", "-", "--vary", "seed=1..3,7", "--vary", "nccl.version=2.20", "--vary",
                     "collective.sizes=[8,16],[32]", "--column", "fabric.cables", "--json"}),
            0);
  const Json rows = Json::parse(out_.str())["rows"];
  ASSERT_EQ(rows.size(), 4 * (2 + 1));
  EXPECT_EQ(rows.back()["seed"], 7);
  EXPECT_EQ(rows.back()["nccl.version"], "2.20");
  EXPECT_EQ(rows.back()["bytes"], 32);
  EXPECT_EQ(rows.back()["fabric.cables"], 2);
}

TEST_F(SweepTest, BadGridsExitWithTwoAndAMisspeltKeyDoesNotBlockTheFile) {
  for (const char* axis : {"seed", "seed=", "seed=1,1", "seed=5..1", "seed=0..9999999999", "cluster.nodez=2,3"}) {
    EXPECT_EQ(command({"sweep", "-", "--vary", axis, "-o", path("a.csv")}), 2) << axis;
  }
  EXPECT_THAT(err_.str(), HasSubstr("every point failed; the first with: cluster.nodez"));
  EXPECT_EQ(command({"sweep", "-", "--vary", "cluster.nodes=2,3", "-o", path("a.csv")}), 0);
}

TEST_F(SweepTest, CancellationReachesOtherThreadsAndIsNoRow) {
  const std::atomic<bool> flag = true;
  const CancellationScope scope(&flag);
  EXPECT_THROW(swept(R"({"seed": [1, 2]})"), Cancelled);
  scenario_["engine"] = "chunk";
  EXPECT_THROW(run_sweep_task(Sweep(scenario_, Json::parse(R"({"seed": [1]})"), {}).task(0)), Cancelled);
}

}  // namespace
}  // namespace gradwire
