#include <gmock/gmock.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "io/files.h"
#include "tests/support.h"

namespace gradwire {
namespace {

using test::command;
using testing::HasSubstr;

TEST(CommandLine, StepsThroughSizesAsNcclTestsDoes) {
  const auto sizes = [](const std::string& flags) {
    return Json::parse(command("collective --cluster dgx-a100 --print-scenario " + flags).out)["collective"]["sizes"];
  };
  EXPECT_EQ(sizes("-b 1K -e 64K -f 4"), Json({1024, 4096, 16384, 65536}));
  EXPECT_EQ(sizes("-b 1M -e 3M -i 1M"), Json({1 << 20, 2 << 20, 3 << 20}));
}

TEST(CommandLine, APrintedScenarioAndAResolvedOneGiveTheSameAnswer) {
  const std::string flags = "collective --cluster aws-p4d --nodes 2 -b 1M -d half --env NCCL_ALGO=Tree ";
  const Json direct = Json::parse(command(flags + "--json").out);
  EXPECT_EQ(direct["collective"]["points"][0]["count"], (1 << 20) / 2);
  EXPECT_EQ(Json::parse(command("run - --json", command(flags + "--print-scenario").out).out), direct);
  EXPECT_EQ(Json::parse(command("run - --json", direct["scenario"].dump()).out)["collective"], direct["collective"]);
}

TEST(CommandLine, AnOutputNeverReplacesAnInputOrAFileOfAnotherKind) {
  const test::Scratch scratch;
  const std::string cluster = scratch.write("cluster.json", R"({"from": "dgx-a100"})");
  const std::string scenario =
      scratch.write("run.json", R"({"cluster": "cluster.json", "training": {"model": "resnet-50"}})");
  const std::string notes = scratch.write("notes.txt", "mine\n");
  const std::string table = scratch.write("table.csv", "name,id\nfoo,7");
  for (const auto& [line, file] : {std::pair("train --model resnet-50 --cluster " + cluster + " --timeline ", cluster),
                                   {"run " + scenario + " --timeline ", cluster},
                                   {"run " + scenario + " --report ", notes},
                                   {"sweep " + scenario + " --vary seed=1 -o ", table}}) {
    const std::string before = read_file(file);
    EXPECT_EQ(command(line + file).status, 2) << line;
    EXPECT_EQ(read_file(file), before) << line;
  }
  constexpr auto kPrivate = std::filesystem::perms::owner_read | std::filesystem::perms::owner_write;
  std::filesystem::permissions(table, kPrivate);
  EXPECT_EQ(command("run " + scenario + " --links " + table).status, 0);
  EXPECT_EQ(std::filesystem::status(table).permissions(), kPrivate);
}

TEST(CommandLine, AnErrorNamesTheClusterFileOnlyIfTheKeyIsFromThere) {
  const test::Scratch scratch;
  const std::string typo = scratch.write("typo.json", R"({"node": {"nicz": 4}})");
  EXPECT_THAT(command("hardware --cluster " + typo).err, HasSubstr(typo + ": cluster.node.nicz"));
  const std::string good = scratch.write("good.json", R"({"node": {"nics": 4}})");
  EXPECT_THAT(command("hardware --nic-rate 100G --cluster " + good).err, HasSubstr("gradwire: --nic-rate"));
}

TEST(CommandLine, BadInputExitsTwoWithTheKeyTheValueAndTheFix) {
  const std::string base = "collective -b 1M --cluster dgx-a100 ";
  const std::vector<std::pair<std::string, std::vector<std::string>>> cases{
      {base + "--set cluster.nodez=4", {"cluster.nodez", "4", "\"nodes\""}},
      {base + "--set cluster.node.nic_rate=100ms", {"cluster.node.nic_rate", "100ms", "Gb/s"}},
      {base + "--set cluster.node.nic_rate=100G", {"cluster.node.nic_rate", "100G", "Gb/s"}},
      {base + "--set cluster.node.gpu=h100", {"cluster.node.gpu", "h100", "h100-sxm"}},
      {base + "--op all_reduse", {"collective.op", "all_reduse", "all_reduce"}},
      {base + "--nodes 0", {"cluster.nodes", "0", "1"}},
      {base + "--nodse 2", {"--nodse", "--nodes"}},
      {base + "--links /no/such/folder/links.csv", {"/no/such/folder/links.csv"}},
      {"collective --cluster dgx-h10", {"dgx-h10", "dgx-h100"}},
      {"plan --model llama3-8b --gpus 1,024", {"1,024", "1024"}},
      {"train --model llama3-8b --set training.dp=4", {"training.dp", "gpus / (tp"}},
      {"run missing.json", {"missing.json"}},
      {"colective", {"colective", "collective"}}};
  for (const auto& [line, words] : cases) {
    const test::Outcome outcome = command(line);
    EXPECT_EQ(outcome.status, 2) << line;
    EXPECT_EQ(outcome.out, "") << line;
    for (const std::string& word : words) EXPECT_THAT(outcome.err, HasSubstr(word)) << line;
  }
}

TEST(CommandLine, AnErrorInAFileNamesIt) {
  const test::Scratch scratch;
  const std::string path = scratch.write("mine.json", R"({"cluster": {"nodez": 2}, "collective": {}})");
  EXPECT_THAT(command("run " + path).err, HasSubstr("mine.json"));
}

TEST(CommandLine, ExplainsTheChoiceByTheTunersEstimates) {
  const Json point = Json::parse(
      command("collective --cluster dgx-h100 --nodes 4 -b 4M --explain --json").out)["collective"]["points"][0];
  const Json& alternatives = point["alternatives"];
  ASSERT_GT(alternatives.size(), 3);
  EXPECT_EQ(alternatives[0]["time_us"], point["time_us"]);
  EXPECT_TRUE(std::ranges::is_sorted(alternatives, {},
                                     [](const Json& each) { return each["tuner_estimate_us"].get<double>(); }));
}

TEST(CommandLine, ATunerFileLeavesNoCallWithoutARow) {
  const test::Scratch scratch;
  const std::string sweep = "collective --cluster dgx-a100 --nodes 2 -b 1K -e 1M -f 32 --tuner-csv ";
  ASSERT_EQ(command(sweep + scratch.path("tuner.csv")).status, 0);
  std::string text = read_file(scratch.path("tuner.csv"));
  std::ranges::replace(text, ',', ' ');
  // As NCCL's example plugin reads it: the first row that matches, or else one channel.
  const auto chosen = [&](const std::string& op, int64_t bytes, int nodes, int ranks) {
    std::istringstream lines(text);
    for (std::string line; std::getline(lines, line);) {
      std::array<std::string, 3> names;
      std::array<int64_t, 5> numbers{};
      auto& [low, high, channels, its_nodes, its_ranks] = numbers;
      std::istringstream(line) >> names[0] >> low >> high >> names[1] >> names[2] >> channels >> its_nodes >> its_ranks;
      if (names[0] == op && low <= bytes && bytes <= high && (its_nodes == -1 || its_nodes == nodes) &&
          (its_ranks == -1 || its_ranks == ranks))
        return std::pair(names[2], channels);
    }
    return std::pair<std::string, int64_t>("no row", 1);
  };
  const Json large = Json::parse(command("collective --cluster dgx-a100 --nodes 2 -b 4G --json").out);
  const int64_t channels = large["collective"]["points"][0]["channels"];
  for (const char* op : {"allreduce", "allgather", "reducescatter", "broadcast", "reduce"}) {
    for (const auto& [nodes, ranks] : {std::pair{2, 16}, {1, 8}, {1, 2}, {2, 2}, {64, 512}}) {
      EXPECT_EQ(chosen(op, 0, nodes, ranks).first, "ll") << op << " on " << ranks;
      EXPECT_EQ(chosen(op, int64_t{1} << 40, nodes, ranks).first, "simple") << op << " on " << ranks;
      EXPECT_GE(chosen(op, int64_t{1} << 40, nodes, ranks).second, channels) << op << " on " << ranks;
    }
  }
}

TEST(CommandLine, ListsClustersGpusAndModels) {
  const std::string listed = command("list").out;
  for (const char* name : {"oci-bm-gpu4.8", "gooxi-milan-pcie", "a100-sxm-40gb", "gpt3-175b"})
    EXPECT_THAT(listed, HasSubstr(name));
}

TEST(CommandLine, AnErrorNamesTheFlagThatWasTyped) {
  const std::string train = "train --cluster dgx-a100 --gpus 8 --model llama3-8b ";
  EXPECT_THAT(test::command(train + "--tp 3").err, HasSubstr("--tp 3 (training.tp): "));
  EXPECT_THAT(test::command(train + "--nic-rate 100").err, HasSubstr("--nic-rate 100 (cluster.node.nic_rate): "));
  EXPECT_THAT(test::command("plan --model llama3-8b --deadline soon").err, HasSubstr("--deadline soon (deadline): "));
  EXPECT_THAT(test::command(train + "--tp 2 --set training.tp=3").err, HasSubstr("gradwire: training.tp: 3: "));
}

TEST(CommandLine, EveryCommandsHelpHasExamplesThatParse) {
  constexpr std::string_view kStart = "  gradwire ";
  for (const std::string name : {"run", "collective", "train", "compare", "plan", "replay", "sweep", "validate",
                                 "calibrate", "diagnose", "hardware", "schema", "list"}) {
    std::istringstream help(test::command(name + " --help").out);
    int examples = 0;
    for (std::string line; std::getline(help, line);) {
      if (!line.starts_with(kStart)) continue;
      ++examples;
      // A last, wrong option is refused only once all before it have been parsed, and spares the simulation.
      EXPECT_THAT(test::command(line.substr(kStart.size()) + " --last").err, HasSubstr("argument \"--last\"")) << line;
    }
    EXPECT_GT(examples, 0) << name;
  }
}

}  // namespace
}  // namespace gradwire
