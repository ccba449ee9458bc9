// The output file, and what the program says and returns.

#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <limits>

#include "host/report.h"
#include "tests/support.h"

namespace probe {
namespace {

TEST(Record, KeepsWholeNumbersWholeAndSixDigitsOfTheOthers) {
  const Json numbers = {{"a", {0x1p40 + 1, 0.1234567, std::numeric_limits<double>::infinity()}}};
  EXPECT_EQ(one_line(numbers), R"({"a":[1099511627777,0.123457,null]})");
}

TEST(Record, SurvivesTextThatIsNotUtf8) { EXPECT_EQ(one_line("a\xff"), "\"a\uFFFD\""); }

TEST(Report, IsCompleteOnlyOnceFinished) {
  const Scratch scratch;
  const auto written = [&](const char* key) { return Json::parse(scratch.read("out.json")).at(key).dump(); };
  Report report(scratch.path("out.json"));
  report.fail("no luck");
  EXPECT_EQ(written("format"), R"("gradwire-probe")");
  EXPECT_EQ(written("version"), "1");
  EXPECT_EQ(written("error"), R"("no luck")");
  EXPECT_EQ(written("complete"), "false");
  report.finish();
  EXPECT_EQ(written("complete"), "true");
}

TEST(Report, NamesAFileThatItCannotWrite) {
  const Scratch scratch;
  EXPECT_TRUE(mentions(error_of([&] { Report(scratch.path("absent/out.json")); }), "absent/out.json: No such file"));
}

// Kills a process that adds points without pause, once it has finished `points` of them.
void kill_a_writer(const std::string& path, int points) {
  std::array<int, 2> progress{};
  ASSERT_EQ(pipe(progress.data()), 0);
  std::fflush(nullptr);
  const pid_t writer = fork();
  if (writer == 0) {
    dup2(progress[1], STDOUT_FILENO);
    Report report(path);
    for (int i = 0;; ++i) report.add("points", i);
  }
  close(progress[1]);
  for (char c = 0; points > 0 && read(progress[0], &c, 1) == 1;) points -= c == '\n' ? 1 : 0;
  kill(writer, SIGKILL);
  waitpid(writer, nullptr, 0);
  close(progress[0]);
}

TEST(Report, KeepsFinishedPointsWhenKilled) {
  for (int finished = 1; finished < 40; finished += 3) {
    const Scratch scratch;
    kill_a_writer(scratch.path("out.json"), finished);
    const Json report = Json::parse(scratch.read("out.json"));
    EXPECT_EQ(report.at("complete"), false);
    const Json& points = report.at("points");
    ASSERT_GE(points.size(), finished);
    EXPECT_EQ(points.back(), points.size() - 1);
  }
}

class Program : public testing::Test {
 protected:
#ifdef PROBE_PROGRAM
  static constexpr const char* kPath = PROBE_PROGRAM;
#else
  static constexpr const char* kPath = "";
  void SetUp() override { GTEST_SKIP() << "built without CUDA"; }
#endif

  // The exit status. Any GPU is hidden.
  int run(const std::string& arguments, const std::string& variables = "") {
    const std::string command = "cd '" + scratch_.path("") + "' && CUDA_VISIBLE_DEVICES= " + variables + " '" + kPath +
                                "' " + arguments + " >stdout 2>stderr";
    const int status = std::system(command.c_str());
    return WEXITSTATUS(status);
  }

  Scratch scratch_;
};

TEST_F(Program, SaysThatThereIsNoGpuAndKeepsAnEarlierResult) {
  for (const std::string command : {"kernels", "collectives", "collectives --loopback 2"}) {
    scratch_.write("out.json", "earlier");
    EXPECT_EQ(run(command + " -o out.json"), 1);
    EXPECT_TRUE(mentions(scratch_.read("stderr"), "no usable GPU"));
    EXPECT_EQ(scratch_.read("out.json"), "earlier");
  }
}

TEST_F(Program, ExitsWithTwoOnBadInputAndZeroOnHelp) {
  EXPECT_EQ(run("collectives --op gather -o out.json"), 2);
  EXPECT_TRUE(mentions(scratch_.read("stderr"), "--op: 'gather'"));
  EXPECT_EQ(run("kernels -o out.json", "RANK=0 WORLD_SIZE=2 MASTER_ADDR=127.0.0.1"), 2);
  EXPECT_TRUE(mentions(scratch_.read("stderr"), "run as one process"));
  EXPECT_EQ(run("--help"), 0);
  EXPECT_TRUE(mentions(scratch_.read("stdout"), "--loopback"));
}

}  // namespace
}  // namespace probe
