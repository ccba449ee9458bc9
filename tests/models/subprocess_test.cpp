#include "models/engine/subprocess.h"

#include <gtest/gtest.h>

#include <csignal>
#include <stdexcept>
#include <system_error>
#include <vector>

namespace gradwire {
namespace {

void ignore_line(const std::string& /*line*/) {}

TEST(Subprocess, GivesBothOutputsByLineAndTheStatus) {
  std::vector<std::string> lines;
  const auto keep = [&](const std::string& line) { lines.push_back(line); };
  EXPECT_EQ(run_program("/bin/sh", "echo one; echo two >&2; printf three; exit 7", keep), 7);
  EXPECT_EQ(lines, (std::vector<std::string>{"one", "two", "three"}));
  EXPECT_EQ(run_program("/bin/sh", "kill -TERM $$", ignore_line), 128 + SIGTERM);
}

TEST(Subprocess, TakesMoreInputThanAPipeHolds) {
  constexpr size_t kLines = 100'000;
  size_t count = 0;
  EXPECT_EQ(run_program("/bin/cat", std::string(kLines, '\n'), [&](const std::string& /*line*/) { ++count; }), 0);
  EXPECT_EQ(count, kLines);
}

TEST(Subprocess, LeavesNoChildWhenTheReaderThrows) {
  pid_t child = 0;
  const auto give_up = [&](const std::string& line) {
    child = std::stoi(line);
    throw std::out_of_range("enough");
  };
  EXPECT_THROW(run_program("/bin/sh", "echo $$; exec sleep 60", give_up), std::out_of_range);
  ASSERT_GT(child, 0);
  // Signal 0 only asks whether the process exists, as a zombie would.
  EXPECT_EQ(kill(child, 0), -1);
}

TEST(Subprocess, AConversationGoesToAndFroAndSurvivesTheProgram) {
  Conversation shell("/bin/sh");
  shell.say("echo one\n");
  EXPECT_EQ(shell.listen(), "one");
  shell.say("echo two >&2; exit 3\n");
  EXPECT_EQ(shell.listen(), "two");
  EXPECT_EQ(shell.listen(), std::nullopt);
  EXPECT_EQ(shell.status(), 3);
  shell.say("nobody hears this\n");
}

TEST(Subprocess, AMissingProgramIsAnError) {
  EXPECT_THROW(run_program("/no/such/program", "", ignore_line), std::system_error);
}

}  // namespace
}  // namespace gradwire
