// Arguments, scenarios and the launcher's variables.

#include "host/error.h"
#include "host/launcher.h"
#include "host/nccl_environment.h"
#include "host/options.h"
#include "tests/support.h"

namespace probe {
namespace {

using Sizes = std::vector<int64_t>;

Options parse(const std::string& line) { return parse_options(split(line, ' ')); }
std::string refusal(const std::string& line) {
  return error_of<BadInput>([&] { parse(line); });
}

TEST(Arguments, DefaultToEveryCollectiveFromEightBytesToOneGibibyte) {
  const Options options = parse("collectives -o out.json");
  EXPECT_EQ(options.ops.size(), 7);
  EXPECT_EQ(options.sizes.front(), 1 << 3);
  EXPECT_EQ(options.sizes.back(), 1 << 30);
  EXPECT_EQ(options.sizes.size(), 30 - 3 + 1);
}

TEST(Arguments, ReadUnitsRangesAndBothSpellings) {
  const Options options =
      parse("collectives --sizes=0,1MB,2GiB..9GiB --op reduce,alltoall --loopback 3 --pace 2Gb/s,1MB/s -o out.json");
  EXPECT_EQ(options.sizes, (Sizes{0, 1'000'000, 1LL << 31, 1LL << 32, 1LL << 33}));
  EXPECT_EQ(options.ops, (std::vector{Op::kReduce, Op::kAllToAll}));
  EXPECT_EQ(options.pacing_bytes_per_s, (std::vector{2e9 / 8, 1e6}));
  EXPECT_EQ(parse("kernels --point-time 250ms -o out.json").point_s, 0.25);
  EXPECT_EQ(parse("kernels --help").command, Command::kHelp);
}

TEST(Arguments, RefusalsNameTheCause) {
  for (const auto& [line, cause] : std::vector<std::pair<std::string, std::string>>{
           {"colectives", "'colectives' is not one of collectives, kernels"},
           {"collectives", "-o OUT.json"},
           {"collectives -o", "-o needs a value"},
           {"collectives -o x --size 8", "'--size' is not one of"},
           {"kernels -o x --sizes 8", "'--sizes' is not one of"},
           {"kernels -o x --only gem", "--only: 'gem'"},
           {"kernels -o x --quick=no", "--quick takes no value"},
           {"kernels -o x extra", "'extra'"},
           {"collectives -o x --op gather", "all_gather"},
           {"collectives -o x --sizes 1Gb", "--sizes: '1Gb'"},
           {"collectives -o x --sizes 1iB", "--sizes: '1iB'"},
           {"collectives -o x --iterations 1.5", "'1.5'"},
           {"collectives -o x --loopback 2 --pace 100G", "--pace: '100G'"},
           {"collectives -o x --sizes -8", "'-8'"},
           {"collectives -o x --sizes nan", "'nan'"},
           {"collectives -o x --sizes 1e30", "'1e30'"},
           {"collectives -o x --sizes 0..8", "must rise"},
           {"collectives -o x --iterations 0", "at least 1"},
           {"collectives -o x --timeout 30", "--timeout: '30'"},
           {"collectives -o x --pace 1Gb/s", "needs --loopback"},
           {"collectives -o x --loopback 2 --gpus 2", "leave out --gpus"},
           {"collectives -o x --nccl-log ./x", "overwritten"},
           {"collectives -o .", "not a plain file"},
           {"collectives -o x absent.json", "absent.json: cannot open"}}) {
    EXPECT_TRUE(mentions(refusal(line), cause)) << line;
  }
}

constexpr const char* kScenario = R"({
  "cluster": {"from": "any", "nodes": 2, "socket": {"flow_rates": ["1Gb/s", "3Gb/s"]}},
  "nccl": {"version": "2.28.3", "env": {"NCCL_ALGO": "Ring", "NCCL_SOCKET_NTHREADS": 2}},
  "collective": {"op": "all_gather", "sizes": [1024, "1GiB", 4294967297], "gpus_per_process": 4}})";

TEST(Scenario, GivesTheCollectiveAndFlagsOverrideIt) {
  const Scratch scratch;
  const std::string line = "collectives -o out.json " + scratch.write("s.json", kScenario);
  const Options options = parse(line);
  EXPECT_EQ(options.ops, std::vector{Op::kAllGather});
  EXPECT_EQ(options.sizes, (Sizes{1024, 1 << 30, (1LL << 32) + 1}));
  EXPECT_EQ(options.gpus_per_process, 4);
  EXPECT_EQ(options.nccl_env, (Environment{{"NCCL_ALGO", "Ring"}, {"NCCL_SOCKET_NTHREADS", "2"}}));
  EXPECT_TRUE(options.pacing_bytes_per_s.empty());
  EXPECT_EQ(parse(line + " --loopback 2").pacing_bytes_per_s, (std::vector{1e9 / 8, 3e9 / 8}));
  EXPECT_EQ(parse(line + " --sizes 64").sizes, Sizes{64});
  EXPECT_TRUE(mentions(refusal(line + " -o " + scratch.path("s.json")), "overwritten"));
}

Options from_scenario(const std::string& text, const std::string& flags = "") {
  const Scratch scratch;
  return parse("collectives -o out.json " + scratch.write("s.json", text) + flags);
}

TEST(Scenario, GivesEveryKeyOfACollective) {
  const std::string text = R"({"cluster": {"nodes": 16},
    "collective": {"datatype": "bfloat16", "nodes": 4, "gpus_per_node": 4, "gpus_per_process": 2}})";
  const Options options = from_scenario(text);
  EXPECT_STREQ(options.datatype.name, "bfloat16");
  EXPECT_EQ(options.scenario_nodes, 4);
  EXPECT_EQ(options.gpus_per_node, 4);
  EXPECT_EQ(from_scenario(text, " --gpus 8").gpus_per_node, 8);
  EXPECT_TRUE(mentions(error_of<BadInput>([&] { from_scenario(text, " --gpus 3"); }), "4 GPUs do not divide"));
}

TEST(Scenario, MayBeSpeltAsGradwireAllows) {
  const Options options = from_scenario(R"({
    "Cluster": {"nodes": "2,048", "socket": {"flow-rates": ["8 Gbps", "2gbit/s", "1MiB/s"]}},
    "NCCL": {"env": {"nccl_algo": "Ring", "NCCL_PROTO": null}},
    "collective": {"OP": "AllGather", "sizes": "8G", "datatype": null}})",
                                        " --loopback 2");
  EXPECT_EQ(options.scenario_nodes, 2048);
  EXPECT_EQ(options.pacing_bytes_per_s, (std::vector{1e9, 2e9 / 8, 0x1p20}));
  EXPECT_EQ(options.nccl_env, (Environment{{"NCCL_ALGO", "Ring"}}));
  EXPECT_EQ(options.ops, std::vector{Op::kAllGather});
  EXPECT_EQ(options.sizes, Sizes{8LL << 30});
  EXPECT_STREQ(options.datatype.name, "float");
}

TEST(Scenario, MayHoldTheCommentsAndCommasThatGradwireAllows) {
  const Options options = from_scenario(R"(# a "heading
    {"collective": {"sizes": [8, /* 16, */ 32,],  // 64
                   },
     "nccl": {"env": {"NCCL_TOPO_FILE": "//a#b\",]"}}})");
  EXPECT_EQ(options.sizes, (Sizes{8, 32}));
  EXPECT_EQ(options.nccl_env.at("NCCL_TOPO_FILE"), "//a#b\",]");
}

TEST(Scenario, RefusalsNameTheFileAndTheKey) {
  const Scratch scratch;
  for (const auto& [text, cause] : std::vector<std::pair<std::string, std::string>>{
           {"", "not JSON"},
           {"{\n\"collective\": {:}}", "line 2"},
           {std::string(1000, '['), "nested deeper"},
           {R"({"collective": {"op": "reduce", "op": "alltoall"}})", R"("op" appears twice)"},
           {R"({"training": {}})", "no 'collective'"},
           {R"({"collective": {"size": [1]}})", "'size' is not one of op, sizes"},
           {R"({"collective": {"sizes": []}})", "collective.sizes: []"},
           {R"({"collective": {"sizes": ["1 parsec"]}})", "collective.sizes: '1 parsec'"},
           {R"({"collective": {"datatype": "fp3"}})", "collective.datatype: 'fp3'"},
           {R"({"collective": {}, "nccl": {"env": 1}})", "nccl.env"}}) {
    const std::string message = refusal("collectives -o out.json " + scratch.write("s.json", text));
    EXPECT_TRUE(mentions(message, "s.json: "));
    EXPECT_TRUE(mentions(message, cause));
  }
}

TEST(NcclSettings, LoopbackStaysOnLoopbackAndKeepsTheUsersPlugin) {
  Options options = parse("collectives -o x --loopback 2");
  options.nccl_env = {{"NCCL_SOCKET_IFNAME", "eth0"}};
  EXPECT_EQ(nccl_settings(options, {}).at("NCCL_SOCKET_IFNAME"), "lo");
  EXPECT_EQ(nccl_settings(options, {}).at("NCCL_NET_PLUGIN"), "none");
  EXPECT_EQ(nccl_settings(options, {{"NCCL_NET_PLUGIN", "mine"}}).count("NCCL_NET_PLUGIN"), 0);
  EXPECT_TRUE(nccl_settings(parse("collectives -o x"), {}).empty());
}

TEST(NcclSettings, LoopbackKeepsAPluginLoadedBetweenCommunicators) {
  const Options options = parse("collectives -o x --loopback 2");
  EXPECT_EQ(nccl_settings(options, {{"NCCL_NET_PLUGIN", "/mine.so"}}).at("NCCL_NET_PLUGIN_REF_COUNT"), "1");
}

TEST(NcclSettings, APluginIsUnusedIfNcclFellBackToItsOwnSocketsUnasked) {
  EXPECT_EQ(unused_plugin({{"NCCL_NET_PLUGIN", "/mine.so"}}, "Socket"), "/mine.so");
  EXPECT_FALSE(unused_plugin({{"NCCL_NET_PLUGIN", "/mine.so"}}, "FastSocket"));
  EXPECT_FALSE(unused_plugin({{"NCCL_NET_PLUGIN", "/mine.so"}, {"NCCL_NET", "Socket"}}, "Socket"));
  EXPECT_FALSE(unused_plugin({{"NCCL_NET_PLUGIN", "none"}}, "Socket"));
  EXPECT_FALSE(unused_plugin({}, "Socket"));
}

TEST(NcclSettings, PacingNeedsARateForEachDataSocket) {
  const Options options = parse("collectives -o x --loopback 2 --pace 1Gb/s,2Gb/s");
  EXPECT_TRUE(mentions(error_of<BadInput>([&] { nccl_settings(options, {}); }), "NCCL_SOCKET_NTHREADS=2"));
  EXPECT_NO_THROW(nccl_settings(options, {{"NCCL_SOCKET_NTHREADS", "1"}, {"NCCL_NSOCKS_PERTHREAD", "2"}}));
}

TEST(NcclSettings, OtherVariablesAreNotRecorded) {
  EXPECT_EQ(recordable({{"NCCL_ALGO", "Ring"}, {"API_TOKEN", "x"}, {"FILE", "y"}}),
            (Environment{{"NCCL_ALGO", "Ring"}}));
}

std::string launched(const Environment& environment, const std::string& flag = "") {
  const Launch launch = detect_launch(environment, flag);
  return join({std::to_string(launch.rank), std::to_string(launch.size), launch.host, std::to_string(launch.port)},
              " ");
}

TEST(Launcher, TheInnermostWins) {
  Environment job = {{"SLURM_PROCID", "0"}, {"SLURM_NTASKS", "16"}};
  EXPECT_EQ(launched(job), "0 1  0");  // a batch script, outside srun
  job = {{"SLURM_PROCID", "3"}, {"SLURM_STEP_NUM_TASKS", "16"}, {"SLURM_STEP_NODELIST", "r[2,4]-gpu[007-012],cpu1"}};
  EXPECT_EQ(launched(job), "3 16 r2-gpu007 29611");
  job.insert({{"OMPI_COMM_WORLD_RANK", "5"}, {"OMPI_COMM_WORLD_SIZE", "8"}});
  EXPECT_EQ(launched(job, "[::1]:4000"), "5 8 ::1 4000");
  job.insert({{"RANK", "1"}, {"WORLD_SIZE", "2"}, {"MASTER_ADDR", "head"}, {"MASTER_PORT", "29500"}});
  EXPECT_EQ(launched(job), "1 2 head 29501");
}

TEST(Launcher, RefusesWhatCannotMeet) {
  const auto refused = [](const Environment& job, const std::string& flag) {
    return error_of<BadInput>([&] { detect_launch(job, flag); });
  };
  EXPECT_TRUE(mentions(refused({{"PMI_RANK", "1"}, {"PMI_SIZE", "2"}}, ""), "--rendezvous HOST:PORT"));
  EXPECT_TRUE(mentions(refused({{"PMI_RANK", "1"}, {"PMI_SIZE", "2"}}, "head:70000"), "70000"));
  EXPECT_TRUE(mentions(refused({{"RANK", "2"}, {"WORLD_SIZE", "2"}}, "head"), "WORLD_SIZE: '2'"));
}

TEST(Launcher, ProcessesOfAHostTakeDifferentGpus) {
  EXPECT_EQ(first_device(3, 2, 8), 6);
  EXPECT_EQ(first_device(3, 1, 1), 0);
  EXPECT_TRUE(mentions(error_of<BadInput>([] { first_device(4, 2, 8); }), "10 GPUs, and it shows 8"));
}

}  // namespace
}  // namespace probe
