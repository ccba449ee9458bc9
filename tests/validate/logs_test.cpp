#include <fmt/core.h>
#include <gmock/gmock.h>

#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "io/import/log_files.h"
#include "io/scenario_reader.h"
#include "sim/error.h"
#include "studies/diagnosis/candidates.h"
#include "studies/diagnosis/pair_plan.h"
#include "studies/measurements/evidence.h"
#include "tests/support.h"

namespace gradwire::test {
namespace {

using testing::DoubleEq;
using testing::ElementsAre;
using testing::Field;
using testing::HasSubstr;

// As runs on nodes of eight GPUs.
std::vector<MeasuredRun> runs_in(const std::string& log, const Json& flags = Json::object(), const char* name = "log") {
  const Scratch scratch;
  Json request = flags;
  request.update({{"cluster", "azure-ndv4"}, {"logs", scratch.write(name, log)}});
  Fields fields(request, "");
  return read_evidence(fields).runs;
}

std::string shape_in(const std::string& log, const Json& flags = Json::object(), const char* name = "log") {
  try {
    const MeasuredRun read = runs_in(log, flags, name).at(0);
    return fmt::format("{} {}x{}", name_of(read.shape.op), read.shape.nodes, read.shape.gpus_per_node());
  } catch (const InputError& error) {
    return error.what();
  }
}

std::string rank_lines(const Names& hosts, int each) {
  std::string lines;
  for (size_t rank = 0; rank < hosts.size() * each; ++rank)
    lines += fmt::format("#  Rank {} Group 0 Pid 7 on {} device {} [0x1{}] NVIDIA A100\n", rank, hosts[rank / each],
                         rank % each, rank % each);
  return lines;
}

// Every row moves 4 MB in 100 us, at 40 GB/s.
TEST(NcclTests, ReadsEveryColumnLayoutBehindEveryPrefix) {
  const std::vector<std::pair<std::string, std::string>> layouts{
      {"# bytes N type op time algbw busbw res",
       "4000000 1000000 float sum 0.100 40.00 75.00 0e+00 0.200 20.00 37.50 0e+00"},
      {"# size count type redop time algbw busbw error",
       "4000000 1000000 float sum 100.0 40.00 75.00 2e-07 200.0 20.00 37.50 2e-07"},
      {"# size count type redop root time algbw busbw #wrong",
       "4000000 2000000 half sum -1 100 40.00 75.00 0 200 20.00 37.50 0"},
      {"# size count type redop root time algbw busbw #wrong i_min i_max i_p99 i_cv%",
       "4000000 500000 double sum -1 1.0e+02 40.00 75.00 0 99 101 101 0.5 200 20.00 37.50 0 199 201 201 0.5 2025-10-01 "
       "10:00:00"},
      {"# size count type redop root cputime algbw busbw #wrong",
       "4000000 1000000 float sum -1 9.5 40.00 75.00 0 9.1 20.00 37.50 0"}};
  for (const auto& [header, row] : layouts) {
    for (const char* prefix : {"", " 12: ", "[1,0]<stdout>:", "[rank0]:", "2025-01-02T03:04:05Z \x1b[32m"}) {
      const MeasuredRun read = runs_in(fmt::format("{0}{1}\r\n{0}{2}\r\n", prefix, header, row)).at(0);
      EXPECT_THAT(read.measured.times, ElementsAre(DoubleEq(100e-6))) << prefix << row;
      EXPECT_EQ(read.shape.ranks, 16) << "2 x 15 / 16 = 75 / 40";
      EXPECT_FALSE(read.log.has_wrong_values);
    }
  }
}

TEST(NcclTests, JoinsARowThatDebugLinesSplitAndDropsOneThatIsCutOff) {
  const LogRun log =
      parse_nccl_tests(
          "NCCL version 2.19.3+cuda12.2\n"
          "a:1:2 [0] NCCL INFO NCCL_IB_QPS_PER_CONNECTION set by environment to 4.\n"
          "4000000 1000000 float sum -1a:1:2 [0] NCCL INFO Channel 00/0 : 0 -> 1 [send] via NET/IB/0/GDRDMA\n"
          "b:3:4 [1] NCCL INFO Using network IB\n"
          "  100.0 40.00 75.00 0 80.0 50.00 93.75 3\n"
          "8000000 2000000 float sum -1 200.0 40.00 7")
          .at(0);
  ASSERT_EQ(log.rows.size(), 1);
  EXPECT_DOUBLE_EQ(log.rows[0].fastest_seconds, 80e-6);
  EXPECT_EQ(log.nccl_version, "2.19.3");
  EXPECT_EQ(log.env.at("NCCL_IB_QPS_PER_CONNECTION"), "4");
  EXPECT_EQ(log.network, "IB");
  EXPECT_EQ(log.gpu_direct, true);
  EXPECT_TRUE(log.has_wrong_values);
  EXPECT_THAT(log.warnings, ElementsAre(Field(&Warning::text, HasSubstr("cut off"))));
}

TEST(NcclTests, SeparatesRunsButJoinsLaunchesOfOneSizeEach) {
  const auto launch = [](const char* program, int megabytes) {
    return fmt::format(
        "# Collective test starting: {0}_perf\n# nThread 1 nGpus 8\n{1}{2}000000 {3} float none -1 {2}00 10.00 8.75 "
        "N/A\n"
        "# Collective test concluded: {0}_perf\n",
        program, rank_lines({"a"}, 8), megabytes, megabytes * 31250);
  };
  const auto runs = runs_in(launch("all_gather", 1) + launch("all_gather", 2) + launch("alltoall", 4));
  ASSERT_EQ(runs.size(), 2);
  EXPECT_THAT(runs[0].measured.sizes, ElementsAre(1e6, 2e6));
  EXPECT_EQ(runs[0].log.gpus_per_process, 8);
  EXPECT_EQ(runs[1].shape.op, Op::kAllToAll);
}

TEST(NcclTests, TellsTheCollectiveAndShapeOrAsksForTheFlag) {
  const std::string two = rank_lines({"a", "b"}, 1);
  const auto row = [](const char* columns, const char* busbw, const char* first, const char* second) {
    return fmt::format("4000000 {0} 100.0 40.00 {1} {2} 100.0 40.00 {1} {3}\n", columns, busbw, first, second);
  };
  EXPECT_EQ(shape_in(row("62500 float sum -1", "37.50", "0", "0")), "reduce_scatter 2x8");
  EXPECT_EQ(shape_in(row("62500 float none -1", "37.50", "0", "0"), {{"nodes", 4}}), "all_gather 4x4");
  EXPECT_EQ(shape_in(row("62500 float none -1", "37.50", "0", "N/A")), "alltoall 2x8");
  EXPECT_EQ(shape_in(two + row("1000000 float none 1", "40.00", "0", "0")), "broadcast 2x1");
  EXPECT_EQ(shape_in(two + row("1000000 float sum 0", "40.00", "0", "0")), "reduce 2x1");
  EXPECT_EQ(shape_in(two + row("1000000 float sum -1", "40.00", "0", "N/A")), "sendrecv 2x1");
  EXPECT_EQ(shape_in(two + row("1000000 float sum -1", "40.00", "0", "0")), "all_reduce 2x1");
  EXPECT_EQ(shape_in(two + row("1000000 float sum -1", "75.00", "0", "0")), "all_reduce 2x8")
      << "the list is cut short";

  const std::string unchecked = row("62500 float none -1", "37.50", "N/A", "N/A");
  EXPECT_THAT(shape_in(unchecked), HasSubstr("all_gather or alltoall; say which with --op"));
  EXPECT_EQ(shape_in(unchecked, {{"op", "alltoall"}}), "alltoall 2x8");
  EXPECT_EQ(shape_in(unchecked, Json::object(), "AllGather.txt"), "all_gather 2x8");
  EXPECT_THAT(shape_in(row("1000000 float sum -1", "60.00", "0", "0")),
              HasSubstr("4 ranks but does not say on how many nodes"));
  EXPECT_THAT(shape_in(row("1000000 float none 0", "40.00", "0", "0")), HasSubstr("--nodes"));
  EXPECT_THAT(shape_in("mpirun: command not found\n"), HasSubstr("no timing"));
}

constexpr const char* kRowOfSixteen = "4000000 1000000 float sum -1 100.0 40.00 75.00 0 100.0 40.00 75.00 0\n";

TEST(NcclTests, ReadsPastedSpacesAndTornHostNames) {
  for (const char* space : {"\u00a0", "\u202f", "&nbsp;"}) {
    std::string pasted;
    for (const char c : std::string_view(kRowOfSixteen)) pasted += c == ' ' ? space : std::string(1, c);
    EXPECT_EQ(shape_in(pasted), "all_reduce 2x8") << space;
  }
  const std::string ranks = rank_lines({"gpu1", "gpu2"}, 8);
  for (const char* torn : {"gp[1,0]<stdout>:u2", "gp[1,3]<stdout>:u2", "gpu[job@1,0]<stdout>: 2"}) {
    std::string log = ranks;
    log.replace(log.rfind("gpu2"), 4, torn).insert(log.rfind('#'), "[1,0]<stdout>:");
    EXPECT_THAT(runs_in(log + kRowOfSixteen).at(0).hosts, ElementsAre("gpu1", "gpu2")) << torn;
  }
  std::string uneven = ranks;
  uneven.replace(uneven.rfind("gpu2"), 4, "gpu3");
  EXPECT_THAT(shape_in(uneven + kRowOfSixteen), HasSubstr("different numbers of ranks"));
  EXPECT_EQ(shape_in(uneven + kRowOfSixteen, {{"nodes", 2}, {"gpus_per_node", 8}}), "all_reduce 2x8");
}

TEST(NcclTests, PassesOverWhatItCannotUseAndSaysSo) {
  const std::string gather = std::string("# Collective test starting: gather_perf\n# nThread 1\n") + kRowOfSixteen;
  const std::string odd =
      "# Collective test starting: all_reduce_perf\n# nThread 1 nGpus 1 graph: 20\n"
      "# Blocking Enabled: wait for completion\nh:1:2 [0] NCCL INFO NCCL_PROTO set by environment to Sim\n";
  const Scratch scratch;
  const Json request{{"cluster", "azure-ndv4"}, {"logs", scratch.write("log", gather + odd + kRowOfSixteen)}};
  Fields fields(request, "");
  const Evidence evidence = read_evidence(fields);
  ASSERT_EQ(evidence.runs.size(), 1);
  EXPECT_EQ(predict(evidence.runs[0].measured).times.size(), 1);
  for (const char* said : {"gather is not simulated", "NCCL_PROTO", "CUDA graph", "blocking mode"})
    EXPECT_THAT(evidence.warnings, testing::Contains(Field(&Warning::text, HasSubstr(said))));
  EXPECT_THAT(shape_in(gather), HasSubstr("gather is not simulated"));
}

TEST(NcclTests, ReadsJsonEvenIfCutOffAndKeepsOnlyNcclsVariables) {
  const std::string text = R"({"version": 3, "args": ["./all_gather_perf"], "env": ["TOKEN=}", "NCCL_PROTO=Simple"],
      "nccl_version": 22809, "config": {"nthreads": 1, "ngpus": 4, "devices": [{"hostname": "a"}, {"hostname": "b"}]},
      "results": [{"size": 4000000, "count": 125000, "type": "float", "redop": "none", "root": "    -1", "out_of_place": null,
                   "in_place": {"time": 100, "alg_bw": 40, "bus_bw": 35, "nwrong": null}}, {"size": 80)";
  EXPECT_EQ(shape_in(text), "all_gather 2x4");
  EXPECT_EQ((*runs_in(text).at(0).measured.scenario)["nccl"],
            Json::parse(R"({"version": "2.28.9", "env": {"NCCL_PROTO": "Simple"}})"));
}

TEST(ProbeOutput, GivesARunForEachCollectiveAndRefusesTimesThatMeanNothing) {
  Json probe = Json::parse(R"({"format": "gradwire-probe", "version": 1, "mode": "cluster", "ranks": 2,
      "topology": [{"rank": 0, "host": "a"}, {"rank": 1, "host": "b"}],
      "collectives": [{"op": "reduce", "bytes": 8, "time_us": 20}, {"op": "reduce", "bytes": 16, "time_us": 21},
                      {"op": "sendrecv", "bytes": 8, "time_us": 9, "wrong_values": 1}]})");
  const auto runs = runs_in(probe.dump());
  ASSERT_EQ(runs.size(), 2);
  EXPECT_THAT(runs[0].measured.sizes, ElementsAre(8, 16));
  EXPECT_THAT(runs[1].hosts, ElementsAre("a", "b"));
  EXPECT_TRUE(runs[1].log.has_wrong_values && !runs[0].log.has_wrong_values);
  probe["mode"] = "time-sliced";
  EXPECT_THAT(shape_in(probe.dump()), HasSubstr("took turns"));
  probe["mode"] = "loopback";
  for (const int rank : {0, 1}) probe["topology"][rank]["node"] = rank;
  EXPECT_THAT(shape_in(probe.dump()), HasSubstr("transport is \"socket\""));
}

// Their thread blocks keep ahead of their NICs.
constexpr const char* kSmallNodes =
    "--cluster azure-ndv4 --set cluster.node.gpus=2 --set cluster.node.nics=2 "
    "--set cluster.constants.nccl.block_rate=20 ";

std::string simulated_log(const std::string& fault = "") {
  return command(fmt::format("collective {} --nodes 2 -b 16K -e 1G -f 16 {}", kSmallNodes, fault)).out;
}

Json diagnosis_of(const std::string& logs, int status) {
  const Outcome outcome = command(fmt::format("diagnose --json {} {}", kSmallNodes, logs));
  EXPECT_EQ(outcome.status, status) << outcome.err;
  return Json::parse(outcome.out);
}

TEST(Diagnose, PassesAHealthyClusterButNotWrongValues) {
  const Scratch scratch;
  EXPECT_EQ(diagnosis_of(scratch.write("good", simulated_log()), 0)["causes"], Json::array());
  EXPECT_EQ(diagnosis_of(scratch.write("bad", simulated_log() + "# Out of bounds values : 2 FAILED\n"),
                         1)["runs"][0]["wrong_values"],
            true);
}

TEST(Diagnose, DoesNotPassACrashOrALogOfOtherHardware) {
  const Scratch scratch;
  const std::string log = simulated_log();
  const std::string cut = log.substr(0, log.find("# Avg"));
  EXPECT_THAT(diagnosis_of(scratch.write("cut", cut), 0)["warnings"].dump(), HasSubstr("may not have finished"));
  const Json crash = diagnosis_of(scratch.write("crash", cut + "gpu1: Test NCCL failure common.cu:401 'lost'\n"), 1);
  EXPECT_THAT(crash["warnings"].dump(), HasSubstr("common.cu:401 'lost'"));
  EXPECT_EQ(diagnosis_of(scratch.write("fast", log) + " --nic-rate 25Gb/s", 1)["conclusive"], false);
}

TEST(Diagnose, TellsAForcedAlgorithmFromAFault) {
  const Scratch scratch;
  const std::string tree = scratch.write("tree", simulated_log("--env NCCL_ALGO=Tree --env NCCL_PROTO=Simple"));
  const Json diagnosis = diagnosis_of(tree + " --tolerance 1", 1);
  EXPECT_EQ(diagnosis["causes"].at(0)["cause"], "other-algorithm");
}

TEST(Cases, AreReadAsLinesOrAsOneDocumentAndNoneIsDroppedInSilence) {
  const Json one = Json::parse(R"({"scenario": {"training": {"model": "llama3-8b"}}, "measured": {"step_s": 2}})");
  for (const std::string& text : {"// Ours.\n" + one.dump() + "\n", one.dump(2), Json::array({one}).dump(2)})
    EXPECT_THAT(parse_log_file(text, "file").cases.at(0).times, ElementsAre(2)) << text;
  Json rough = one;
  rough["grade"] = "rough";
  EXPECT_THAT(parse_log_file(one.dump() + "\n" + rough.dump(), "file").warnings,
              ElementsAre(Field(&Warning::text, HasSubstr("rough"))));
  Json misspelt = one;
  misspelt["measured"] = {{"step_time", 2}, {"fits", true}};
  EXPECT_THAT([&] { parse_log_file(misspelt.dump(), "file"); },
              testing::ThrowsMessage<InputError>(HasSubstr("step_s")));
}

TEST(Diagnose, NamesAnInjectedFaultAndItsSeverity) {
  const Scratch scratch;
  EXPECT_EQ(diagnosis_of(scratch.write("a", simulated_log("--transport socket")), 1)["causes"].at(0)["cause"],
            "sockets");
  const std::string slow = R"(--set 'cluster.faults=[{"kind": "slow-nic", "node": 1, "nic": 1, "factor": 0.35}]')";
  const Json cause = diagnosis_of(scratch.write("b", simulated_log(slow)), 1)["causes"].at(0);
  ASSERT_EQ(cause["cause"], "slow-link");
  EXPECT_NEAR(cause["changes"]["cluster"]["faults"][0]["factor"], 0.35, 0.01);
}

constexpr const char* kSlowNicFault = R"(--set 'cluster.faults=[{"kind": "slow-nic", "node": 0, "factor": 0.35}]')";

TEST(Diagnose, PutsWhatNcclStatesAboveThePerfectFitOfAnotherFault) {
  const Scratch scratch;
  const std::string log = simulated_log(kSlowNicFault);
  const std::string path = "NCCL INFO Channel 00/0 : 1[1] -> 2[0] [send] via NET/IB/0";
  for (const auto& [lines, cause] : std::vector<std::pair<std::string, std::string>>{
           {fmt::format("a:1:2 [0] {0}/GDRDMA\nb:1:2 [0] {0}\n", path), "gpudirect-off"},
           {"a:1:2 [0] NCCL INFO NET/IB : Using [0]mlx5_0:1/IB [RO]; OOB eth0:10.0.0.1<0>\n", "fewer-nics"},
           {"a:1:2 [0] NCCL INFO Channel 00 : 0[0] -> 1[1] via SHM/direct/direct\n", "p2p-off"}}) {
    EXPECT_EQ(diagnosis_of(scratch.write(cause, lines + log), 1)["causes"].at(0)["cause"], cause);
  }
}

TEST(Diagnose, NamesAcsWhereTwoNicsShareAnUplinkInBothDirections) {
  const Scratch scratch;
  const std::string quartered =
      R"(--set 'cluster.constants={"pcie.early_peer_efficiency": 0.21, "pcie.efficiency": 0.22}')";
  const Json cause = diagnosis_of(scratch.write("acs", simulated_log(quartered)), 1)["causes"].at(0);
  EXPECT_EQ(cause["cause"], "acs-or-iommu");
  EXPECT_THAT(cause["confirm"], HasSubstr("ACSCtl"));
}

TEST(Diagnose, UsesEveryRunAndSaysWhenNoFaultFits) {
  const Scratch scratch;
  const std::string slow = simulated_log(kSlowNicFault);
  // No fault makes a message of any size take a tenth of a second more.
  std::string disturbed = "# Simulated all_reduce on 4 ranks\n";
  for (const LogRow& row : std::vector(parse_nccl_tests(slow).at(0).rows)) {
    const double seconds = row.seconds + 0.1;
    disturbed += fmt::format("{0:.0f} {1:.0f} float sum -1 {2:.2f} {3:.2f} {4:.2f} 0\n", row.bytes, row.bytes / 4,
                             seconds * 1e6, row.bytes / seconds / 1e9, 1.5 * row.bytes / seconds / 1e9);
  }
  const Json alone = diagnosis_of(scratch.write("alone", disturbed), 1);
  EXPECT_EQ(alone["fault_fits"], false);
  EXPECT_EQ(alone["causes"], Json::array());
  const Json outvoted = diagnosis_of(scratch.write("all", slow + disturbed + slow), 1);
  EXPECT_EQ(outvoted["causes"].at(0)["cause"], "slow-link");
  EXPECT_EQ(outvoted["explained_with"].size(), 2);
}

// A user who merges a cause's `changes` into the scenario must get the times that the diagnosis simulated.
TEST(Diagnose, EveryCandidateIsTheScenarioThatItsKeysDescribe) {
  const Json written = Json::parse(R"({"cluster": {"from": "dgx-h100", "nodes": 4, "node": {"gpus": 2, "nics": 2},
      "fabric": {"nodes_per_leaf": 2}, "faults": [{"kind": "slow-nic", "node": 3, "factor": 0.6}]},
      "collective": {"sizes": [268435456]}})");
  const Case measured{.scenario = std::make_shared<Json>(written), .sizes = {0x1p28}};
  const Scenario healthy = scenario_of(measured);
  std::set<Cause> causes;
  for (const FaultCandidate& candidate :
       fault_candidates(healthy.cluster.spec, {Op::kAllReduce, 8, 4}, healthy.network.nccl)) {
    const ScenarioChange change{candidate.reconfiguration, candidate.degradation(candidate.severity.low)};
    const Json keys = keys_to_merge(change, written);
    Json merged = written;
    merge_into(merged, keys);
    const Scenario typed = degraded(reconfigured(measured, change.reconfiguration), change.degradation);
    EXPECT_EQ(predict(typed).times, predict(read_scenario(merged)).times) << keys.dump();
    causes.insert(candidate.cause);
  }
  EXPECT_EQ(causes.size(), names_of(Cause()).size());
}

TEST(Diagnose, APlanPairsEveryHostWithSeveralOthersButOnceARound) {
  for (const size_t count : {3, 4, 7, 16}) {
    Names hosts;
    while (hosts.size() < count) hosts.push_back(fmt::format("h{}", hosts.size()));
    const PairPlan plan = plan_pairs({.hosts = hosts, .gpus_per_node = 8});
    std::map<std::string, std::set<std::string>> partners;
    for (const PairPlan::Round& round : plan.rounds) {
      std::set<std::string> busy;
      for (const auto& [one, other] : round.pairs) {
        EXPECT_TRUE(busy.insert(one).second && busy.insert(other).second);
        partners[one].insert(other);
        partners[other].insert(one);
      }
    }
    for (const std::string& host : hosts) EXPECT_GE(partners[host].size(), 2) << host << " of " << count;
  }
  EXPECT_EQ(command("diagnose --cluster dgx-h100 --plan 'a,b;reboot'").status, 2);
}

TEST(Diagnose, NamesTheHostOrThePathBehindSlowPairs) {
  const Scratch scratch;
  const std::string good = simulated_log();
  // Too little for the tolerance, but plain beside the other pairs.
  const std::string slow = simulated_log("--set cluster.constants.infiniband.efficiency=0.85");
  const PairPlan plan = plan_pairs({.hosts = {"a", "b", "c", "d", "e"}, .gpus_per_node = 8});
  const auto suspects = [&](const auto& is_slow) {
    std::string logs;
    for (const PairPlan::Round& round : plan.rounds) {
      for (const auto& [one, other] : round.pairs) {
        const Names hosts{one, other};
        logs += " " +
                scratch.write(hosts[0] + hosts[1], rank_lines(hosts, 2) + (is_slow(hosts[0] + hosts[1]) ? slow : good));
      }
    }
    return diagnosis_of(logs, 1)["suspects"];
  };
  EXPECT_EQ(suspects([](const std::string& pair) { return pair.find('d') != std::string::npos; }),
            Json::parse(R"([{"kind": "part", "names": ["d"], "slow_runs": 3}])"));
  EXPECT_EQ(suspects([](const std::string& pair) { return pair == "bc"; }),
            Json::parse(R"([{"kind": "path", "names": ["b", "c"], "slow_runs": 1}])"));
}

}  // namespace
}  // namespace gradwire::test
