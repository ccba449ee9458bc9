#include <gmock/gmock.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "models/engine/subprocess.h"
#include "sim/error.h"
#include "tests/support.h"

namespace gradwire {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::Gt;
using testing::HasSubstr;
using testing::Lt;
using testing::Not;

using test::Changes;
using test::kMebibyte;

constexpr std::string_view kPacketRing = R"({"engine": "packet",
  "cluster": {"nodes": 4, "transport": "roce", "node": {"gpus": 1, "nics": 1, "nic_rate": "100Gb/s"}, "fabric": {"kind": "switch"}},
  "nccl": {"env": {"NCCL_ALGO": "Ring", "NCCL_PROTO": "Simple"}}, "collective": {"sizes": ["16MiB"]}})";
// Four senders behind an uplink as fast as one of them, and a buffer smaller than their windows.
constexpr std::string_view kPacketIncast = R"({"engine": "packet",
  "cluster": {"nodes": 8, "transport": "roce", "node": {"gpus": 1, "nics": 1, "nic_rate": "100Gb/s"},
              "fabric": {"kind": "leaf-spine", "nodes_per_leaf": 4, "oversubscription": 4},
              "constants": {"packet.switch_buffer": 8}},
  "nccl": {"env": {"NCCL_IB_TIMEOUT": "10"}}, "collective": {"op": "alltoall", "sizes": ["8MiB"]}})";
constexpr std::string_view kPacketSockets = R"({"engine": "packet",
  "cluster": {"nodes": 2, "transport": "socket", "node": {"gpus": 1, "nics": 1, "nic_rate": "100Gb/s"},
              "fabric": {"mtu": 16384}, "socket": {"nic": "gvnic", "cores": 64, "receive_cpus": 0}},
  "nccl": {"env": {"NCCL_ALGO": "Ring", "NCCL_PROTO": "Simple"}}, "collective": {"sizes": ["32MiB"]}})";
constexpr std::string_view kPacketSwitchMl = R"({"engine": "packet",
  "cluster": {"nodes": 4, "transport": "roce", "aggregation": "switchml",
              "node": {"gpus": 1, "nics": 1, "nic_rate": "100Gb/s"}, "fabric": {"kind": "leaf-spine"}},
  "collective": {"sizes": ["16MiB"]}})";

double played_us(const Json& result) { return result["collective"]["points"][0]["time_us"]; }
double counted(const Json& result, const char* name) { return result["packet"][name]; }
auto is_just_above(double bound, double margin) { return AllOf(Gt(bound), Lt(bound * (1 + margin))); }

void expect_flow_to_agree(std::string_view text, Changes changes, const Json& played) {
  changes.emplace_back("engine=flow");
  EXPECT_NEAR(test::time_us(text, changes) / played_us(played), 1, 0.1);
}

TEST(PacketRoce, ARingFillsItsPortsWithPacketsAndTheirHeaders) {
  for (const int mtu : {1024, 4096}) {
    const Changes changes{"cluster.fabric.mtu=" + std::to_string(mtu), "collective.sizes=[\"32MiB\"]"};
    const Json result = test::run(kPacketRing, changes);
    const double each = 2 * 3.0 / 4 * 32 * kMebibyte / mtu;
    EXPECT_EQ(counted(result, "packets"), 4 * each);
    EXPECT_THAT(played_us(result), is_just_above(each * (mtu + 82) / 12.5e3, 0.05));
    for (const char* name : {"drops", "pauses", "marks", "retransmissions"})
      EXPECT_EQ(counted(result, name), 0) << name;
    expect_flow_to_agree(kPacketRing, changes, result);
  }
}

TEST(PacketRoce, FlowAgreesOnWholeNodesWhateverHoldsThemBack) {
  constexpr std::string_view kNodes = R"({"engine": "packet", "cluster": {"from": "oci-bm-gpu4.8", "nodes": 2},
                                          "collective": {"sizes": ["32MiB"]}})";
  for (const Changes& changes : std::vector<Changes>{{"nccl.env.NCCL_ALGO=Ring"},
                                                     {"nccl.env.NCCL_ALGO=Tree"},
                                                     {"nccl.env.NCCL_ALGO=Ring", "cluster.node.pcie_gen=3"},
                                                     {"collective.op=sendrecv"}}) {
    SCOPED_TRACE(changes.back());
    expect_flow_to_agree(kNodes, changes, test::run(kNodes, changes));
  }
}

TEST(PacketRoce, IncastPausesMarksOrDrops) {
  const Json paused = test::run(kPacketIncast, {"packet.dcqcn=false"});
  EXPECT_GT(counted(paused, "pauses"), 0);
  EXPECT_EQ(counted(paused, "drops") + counted(paused, "marks") + counted(paused, "retransmissions"), 0);
  EXPECT_THAT(counted(paused, "max_queue_bytes"), AllOf(Gt(kMebibyte), Lt(8 * kMebibyte)));
  EXPECT_THAT(paused["packet"]["deepest_queue"].get<std::string>(), HasSubstr("uplinks out"));
  // Pauses keep the uplink busy: it carries a mebibyte for each of 16 pairs.
  EXPECT_THAT(played_us(paused), is_just_above(16 * kMebibyte / 12.5e3, 0.25));

  const Json marked = test::run(kPacketIncast);
  EXPECT_GT(counted(marked, "cnps"), 0);
  EXPECT_GE(counted(marked, "marks"), counted(marked, "cnps"));
  EXPECT_LT(counted(marked, "paused_us"), counted(paused, "paused_us"));

  const Json dropped = test::run(kPacketIncast, {"packet.dcqcn=false", "packet.pfc=false"});
  EXPECT_EQ(counted(dropped, "pauses"), 0);
  EXPECT_GT(counted(dropped, "drops"), 0);
  EXPECT_GE(counted(dropped, "retransmissions"), counted(dropped, "drops"));
  EXPECT_GT(played_us(dropped), played_us(paused));
  EXPECT_EQ(dropped["collective"]["points"][0]["bottleneck"], "loss recovery");
}

TEST(PacketRoce, GoBackNSendsARoundTripAgainForEachLoss) {
  const Changes lossy{"packet.loss=0.002", "nccl.env.NCCL_IB_TIMEOUT=6"};
  const Json result = test::run(kPacketRing, lossy);
  // A packet crosses two links. Acknowledgements add a few in a hundred.
  const double expected = 2 * 0.002 * counted(result, "packets");
  EXPECT_NEAR(counted(result, "losses"), expected, 4 * std::sqrt(expected));
  // Four links of 1 us hold 12 packets, which two queue pairs share.
  EXPECT_GT(counted(result, "retransmissions"), 5 * counted(result, "losses"));
  EXPECT_EQ(counted(result, "packets") - counted(result, "retransmissions"), 4 * 1.5 * 16 * kMebibyte / 4096);
  EXPECT_EQ(test::run(kPacketRing, lossy), result);
  EXPECT_NE(played_us(test::run(kPacketRing, {lossy[0], lossy[1], "seed=1"})), played_us(result));
  EXPECT_THROW(test::run(kPacketRing, {"packet.loss=0.2", "nccl.env.NCCL_IB_RETRY_CNT=0"}), SimulationError);
}

TEST(PacketTcp, FlowAgreesOnBothSocketTransports) {
  for (const char* transport : {"cluster.transport=socket", "cluster.transport=fast-socket"}) {
    for (const char* rate : {"cluster.node.nic_rate=100Gb/s", "cluster.node.nic_rate=25Gb/s"}) {
      SCOPED_TRACE(std::string(transport) + " " + rate);
      const Changes changes{transport, rate, "collective.sizes=[\"64MiB\"]"};
      const Json result = test::run(kPacketSockets, changes);
      EXPECT_EQ(counted(result, "retransmissions"), 0);
      expect_flow_to_agree(kPacketSockets, changes, result);
    }
  }
}

TEST(PacketTcp, TheSlowestSocketSetsThePaceUnlessFastSocketCanSeeIt) {
  Changes changes{R"(cluster.socket.flow_rates=["0.5Gb/s", "2.5Gb/s", "2.5Gb/s", "2.5Gb/s"])"};
  // Each of two channels stripes its half over four sockets.
  const double slowest_us = 32 * kMebibyte / 8 / (0.5e3 / 8);
  EXPECT_THAT(played_us(test::run(kPacketSockets, changes)), is_just_above(0.99 * slowest_us, 0.06));
  changes.emplace_back("cluster.transport=fast-socket");
  EXPECT_THAT(played_us(test::run(kPacketSockets, changes)), is_just_above(0.99 * slowest_us, 0.06));
  changes.insert(changes.end(), {"nccl.env.NCCL_SOCK_NOTSENT_LOWAT=65536", "nccl.env.NCCL_BUFFSIZE=33554432"});
  EXPECT_LT(played_us(test::run(kPacketSockets, changes)), 0.8 * slowest_us);
}

TEST(PacketTcp, SendsAgainWhatIsLostAndLittleElse) {
  const Changes small{"collective.sizes=[\"8MiB\"]", "cluster.fabric.mtu=4096"};
  const Json result = test::run(kPacketSockets, {small[0], small[1], "cluster.socket.loss=0.01"});
  const double expected = 0.01 * counted(result, "packets");
  EXPECT_NEAR(counted(result, "losses"), expected, 4 * std::sqrt(expected));
  // A timeout sends a few segments again needlessly. Going back a whole window would send dozens for each loss.
  EXPECT_THAT(counted(result, "retransmissions"), is_just_above(0.9 * counted(result, "losses"), 7));
  EXPECT_GT(played_us(result), played_us(test::run(kPacketSockets, small)));
}

TEST(PacketSwitchMl, FillsItsPortsUnlessThePoolIsSmall) {
  const Json full = test::run(kPacketSwitchMl);
  // Four packets of 1,024 bytes take 82 of headers each, and 20 together.
  EXPECT_THAT(played_us(full), is_just_above(16 * kMebibyte / 4096 * (4 * 1106 + 20) / 12.5e3, 0.1));
  expect_flow_to_agree(kPacketSwitchMl, {}, full);
  const auto with_slots = [](const std::string& slots) {
    return played_us(test::run(kPacketSwitchMl, {"collective.sizes=[\"4MiB\"]", "cluster.switchml.slots=" + slots}));
  };
  EXPECT_NEAR(with_slots("16") / with_slots("32"), 2, 0.1);
}

TEST(PacketSwitchMl, SumsAreExactWhenPacketsAreLost) {
  struct Case {
    int nodes;
    std::string change;
  };
  for (const Case& each : std::vector<Case>{{4, "cluster.switchml.host=rdma"},
                                            {3, "cluster.switchml.elements_per_packet=64"},
                                            {6, "cluster.fabric.nodes_per_leaf=2"},
                                            {20, "cluster.switchml.slots=64"},
                                            {4, "cluster.switchml.timeout=2us"}}) {
    SCOPED_TRACE(each.change);
    // Each worker checks every sum that it gets, and a wrong one fails the run.
    const Json result = test::run(kPacketSwitchMl, {"cluster.nodes=" + std::to_string(each.nodes), each.change,
                                                    "cluster.switchml.loss=0.01", "collective.sizes=[\"1MiB\"]"});
    EXPECT_EQ(counted(result, "sums"), each.nodes * kMebibyte / 4);
    EXPECT_GT(counted(result, "losses"), 0.01 * each.nodes * kMebibyte / 1024);
    EXPECT_GT(counted(result, "timeouts"), 0);
  }
}

TEST(PacketEngine, RefusesUpFrontWhatItCannotOrShouldNotPlay) {
  EXPECT_THAT(test::refusal(kPacketRing, {"collective.sizes=[1024, \"4TiB\"]", "shortcuts.skip_periods=false"}),
              AllOf(HasSubstr("6.4e+09 packets"), HasSubstr("minutes"), HasSubstr("--set packet.time_limit=")));
  EXPECT_THAT(test::refusal(kPacketRing, {"packet.time_limit=1ms"}), HasSubstr("packet.time_limit is 0.001 s"));
  EXPECT_THAT(test::refusal(kPacketRing, {"cluster.transport=efa"}), HasSubstr("no model of the protocol"));
  EXPECT_THAT(test::refusal(kPacketRing, {"cluster.nodes=513", "collective.op=alltoall"}), HasSubstr("limit of 512"));
  EXPECT_THAT(test::refusal(kPacketRing, {"packet.loss=2"}), HasSubstr("packet.loss"));
}

TEST(PacketEngine, ReportsProgressOverAllSizes) {
  std::vector<size_t> done;
  size_t total = 0;
  const Json result =
      test::simulated(test::scenario(kPacketRing, {R"(collective.sizes=["1MiB", "2MiB"])"}),
                      {.progress = [&](size_t packets, size_t of) { done.push_back(packets), total = of; }});
  ASSERT_GT(done.size(), 10);
  EXPECT_TRUE(std::ranges::is_sorted(done));
  EXPECT_EQ(total, counted(result, "packets"));
  EXPECT_GT(done.back(), 0.99 * total);
}

TEST(PacketEngine, PlaysTheCollectivesOfATrainingStep) {
  constexpr std::string_view kStep = R"({"engine": "packet",
    "cluster": {"nodes": 2, "transport": "roce", "node": {"gpus": 2, "nics": 1, "nic_rate": "10Gb/s"}},
    "training": {"model": {"layers": 2, "hidden": 512, "heads": 8, "vocab": 1024}, "gpus": 4, "tp": 2, "pp": 1,
                 "seq_len": 256, "global_batch": 2, "micro_batch": 1, "sharding": "none"}})";
  const Json result = test::run(kStep);
  EXPECT_GT(counted(result, "packets"), 0);
  const double flow = test::run(kStep, {"engine=flow"})["training"]["step_s"];
  EXPECT_NEAR(result["training"]["step_s"].get<double>() / flow, 1, 0.1);
  EXPECT_THAT(result["warnings"].get<Changes>(), Not(Contains(HasSubstr("each distinct collective alone"))));
}

TEST(PacketEngine, FlowPointsToItWhereQueuesMatter) {
  const auto warnings = [](std::string_view text, const Changes& changes) {
    return test::run(text, changes)["warnings"].get<Changes>();
  };
  const auto points_to_packets = Contains(AllOf(HasSubstr("incast"), HasSubstr("PFC"), HasSubstr("engine=packet")));
  EXPECT_THAT(warnings(kPacketIncast, {"engine=flow"}), points_to_packets);
  EXPECT_THAT(warnings(kPacketRing, {"engine=flow", "collective.op=alltoall"}), points_to_packets);
  EXPECT_THAT(warnings(kPacketRing, {"engine=flow", "nccl.env.NCCL_ALGO=Tree"}), points_to_packets);
  EXPECT_THAT(warnings(kPacketRing, {"engine=flow"}), Not(points_to_packets));
  EXPECT_THAT(warnings(kPacketIncast, {"engine=flow", "collective.sizes=[1024]"}), Not(points_to_packets));
  EXPECT_THAT(warnings(kPacketRing, {"engine=flow", "packet.time_limit=1h"}), Contains(HasSubstr("no effect unless")));
}

// Two rings of two nodes each, across an uplink as fast as one port.
constexpr std::string_view kPacketNeighbours = R"({"engine": "packet", "packet": {"dcqcn": false},
  "cluster": {"nodes": 4, "transport": "roce", "node": {"gpus": 1, "nics": 1, "nic_rate": "100Gb/s"},
              "fabric": {"kind": "leaf-spine", "nodes_per_leaf": 2, "oversubscription": 2}},
  "nccl": {"env": {"NCCL_ALGO": "Ring", "NCCL_PROTO": "Simple"}},
  "jobs": [{"placement": [0, 2], "collective": {"sizes": "16MiB"}}, {"placement": [1, 3], "collective": {"sizes": "16MiB"}}]})";

double slowdown_of_job(const Json& result, int job) { return result["jobs"][job]["slowdown"]; }

TEST(PacketJobs, TwoJobsMeetInOneQueue) {
  const Json result = test::run(kPacketNeighbours);
  for (const int job : {0, 1}) EXPECT_NEAR(slowdown_of_job(result, job), 2, 0.15);
  // Alone, a ring never outruns the uplink.
  EXPECT_LT(result["packet"]["calls"][0]["max_queue_bytes"], 0.1 * kMebibyte);
  EXPECT_GT(counted(result, "max_queue_bytes"), kMebibyte);
  EXPECT_EQ(test::run(kPacketNeighbours), result);
}

TEST(PacketJobs, TrafficClassesShareALinkByTheirWeights) {
  const Json result = test::run(kPacketNeighbours, {R"(cluster.fabric.traffic_classes={"gold": 3, "tin": 1})",
                                                    "jobs.0.traffic_class=gold", "jobs.1.traffic_class=tin"});
  EXPECT_NEAR(slowdown_of_job(result, 0), 4.0 / 3, 0.1);
  // The other also has the link between the calls of the first.
  EXPECT_THAT(slowdown_of_job(result, 1), AllOf(Gt(3), Lt(4.2)));
}

TEST(PacketJobs, AStepOfExpertsIsPlayedWholeUnlessThatWouldTakeTooLong) {
  constexpr std::string_view kStep = R"({"engine": "packet",
    "cluster": {"nodes": 8, "transport": "roce", "node": {"gpus": 1, "nics": 1, "nic_rate": "25Gb/s"},
                "fabric": {"kind": "leaf-spine", "nodes_per_leaf": 2, "oversubscription": 2}},
    "training": {"model": {"layers": 2, "hidden": 256, "heads": 4, "vocab": 1024, "experts": 4, "top_k": 2}, "gpus": 8,
                 "tp": 1, "pp": 2, "ep": 4, "seq_len": 1024, "global_batch": 16, "micro_batch": 1, "sharding": "zero1",
                 "software": {"dispatcher": "alltoall"}}})";
  const auto is_alone = Contains(HasSubstr("each distinct collective alone"));
  size_t foreseen = 0;
  const Json result = test::simulated(test::scenario(kStep), {.progress = [&](size_t, size_t of) { foreseen = of; }});
  EXPECT_THAT(result["warnings"].get<Changes>(), Not(is_alone));
  EXPECT_NEAR(counted(result, "packets") / static_cast<double>(foreseen), 1, 0.05);
  int64_t exchanges = 0;
  for (const Json& call : result["packet"]["calls"])
    exchanges += call["op"] == "alltoall" ? call["repeats"].get<int>() : 0;
  // Each stage's group dispatches and combines, forwards and backwards, for each of four micro-batches.
  EXPECT_GE(exchanges, 2 * 4 * 4);
  const double flow = test::run(kStep, {"engine=flow"})["training"]["step_s"];
  EXPECT_NEAR(flow / result["training"]["step_s"].get<double>(), 1, 0.1);

  // Fifty times the micro-batches leave the distinct calls as they are.
  const Json longer = test::run(kStep, {"training.global_batch=800", "packet.time_limit=0.2s"});
  EXPECT_THAT(longer["warnings"].get<Changes>(), is_alone);
}

TEST(PacketRoce, ALongLinkHoldsAWindowToARoundTrip) {
  const Changes sites{"cluster.fabric.kind=leaf-spine",
                      R"(cluster.sites={"count": 2, "round_trip": "2ms", "rate": "100Gb/s"})"};
  const Json result = test::run(kPacketRing, sites);
  // A chunk goes round the ring one and a half times, and so crosses three times or more.
  EXPECT_GT(played_us(result), 3 * 1000);
  expect_flow_to_agree(kPacketRing, sites, result);
}

// Returns the share of the packets that the shortcuts left to be played, by the estimates that they are refused with.
double share_played(std::string_view text, Changes changes, const std::string& shortcut) {
  const auto seconds_for = [&] {
    const std::string message = test::refusal(text, changes);
    return std::stod(message.substr(message.find("takes about ") + std::string_view("takes about ").size()));
  };
  changes.emplace_back("packet.time_limit=1us");
  const double with = seconds_for();
  changes.push_back("shortcuts." + shortcut + "=false");
  return with / seconds_for();
}

TEST(PacketShortcuts, AgreeWithPlayingEveryPacket) {
  struct Case {
    std::string_view text;
    Changes changes;
    std::string shortcut;  // That it reaches, if any.
  };
  const std::vector<Case> cases{
      {kPacketRing, {"cluster.nodes=6", "collective.sizes=[\"6MiB\"]"}, "fold"},
      {kPacketRing, {"collective.sizes=[\"20MiB\"]", "nccl.env.NCCL_BUFFSIZE=65536"}, "skip_periods"},
      // Incast on each of two rails, with pauses.
      {kPacketIncast,
       {"packet.dcqcn=false", "cluster.fabric.kind=rail", "cluster.node.gpus=2", "cluster.node.nics=2",
        "cluster.node.pcie_switches=2", "cluster.constants={\"packet.buffer_share\": 0.01}", "collective.op=sendrecv",
        "collective.sizes=[\"4MiB\"]", "cluster.fabric.oversubscription=8"},
       "fold"},
      {kPacketIncast,
       {"packet.dcqcn=false", "nccl.env.NCCL_P2P_NET_CHUNKSIZE=4096", "collective.sizes=[\"16MiB\"]"},
       "skip_periods"},
      // Marks are left to chance, so all is played.
      {kPacketIncast, {"collective.sizes=[\"4MiB\"]"}, ""},
      {kPacketRing, {"cluster.nodes=8", "nccl.env.NCCL_ALGO=Tree", "collective.sizes=[\"8MiB\"]"}, ""}};
  int seed = 0;
  for (Case each : cases) {
    each.changes.push_back("seed=" + std::to_string(++seed));
    SCOPED_TRACE(seed);
    if (!each.shortcut.empty()) {
      EXPECT_LT(share_played(each.text, each.changes, each.shortcut), 0.55);
    }
    const Json fast = test::run(each.text, each.changes);
    each.changes.insert(each.changes.end(), {"shortcuts.fold=false", "shortcuts.skip_periods=false"});
    const Json plain = test::run(each.text, each.changes);
    EXPECT_NEAR(played_us(fast) / played_us(plain), 1, 0.02);
    EXPECT_EQ(counted(fast, "packets"), counted(plain, "packets"));
    for (const char* name : {"pauses", "marks", "max_queue_bytes"})
      EXPECT_NEAR(counted(fast, name), counted(plain, name), 0.1 * counted(plain, name)) << name;
  }
}

TEST(PacketProgram, PlaysAScheduleAndNamesTheLineOfABadOne) {
  const std::optional<std::string> program = find_program("gradwire-packet");
  ASSERT_TRUE(program.has_value()) << "install libns3-dev";
  EXPECT_FALSE(find_program("gradwire-no-such-program").has_value());
  std::string output;
  const auto play = [&](const std::string& records) {
    output.clear();
    return run_program(program.value_or(""),
                       "gradwire-packet 1\nset seed 0\nset loss 0\nset port_rate 1e9\nset mtu 1000\nset header 0\n"
                       "set buffer_share 1\nset pfc 0\nset ecn.low inf\nset ecn.high inf\nset ecn.probability 0\n" +
                           records,
                       [&](const std::string& line) { output += line + '\n'; });
  };
  // Two workers each put three slices of 1,000 bytes on one bus of 1,000 bytes a second.
  const std::string senders =
      "bus 1000\nconnection 1 0 0 0 inf 1 0 1 inf 0\nconnection 1 0 0 0 inf 1 0 1 inf 0\n"
      "worker 1 inf 0\nstage 3 1000 0 1 0\nworker 1 inf 0\nstage 3 1000 0 1 1\n";
  EXPECT_EQ(play(senders + "worker 1 inf 0\nstage 3 1000 1 0 0\nworker 3 inf 0\nstage 1 1000 1 1 0\n"), 0);
  EXPECT_THAT(output, HasSubstr("\ntime 6\n"));
  EXPECT_EQ(play(senders + "worker 1 inf 0\nstage 4 1000 2 0 1 0\n"), 1);
  EXPECT_THAT(output, HasSubstr("deadlock"));
  EXPECT_EQ(play("worker 1 inf 0\nstage 1 1000 1 7 0\n"), 2);
  EXPECT_THAT(output, HasSubstr("line 13: expected a number"));
}

}  // namespace
}  // namespace gradwire
