#include <gmock/gmock.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "models/transport/socket_stream.h"
#include "tests/support.h"

namespace gradwire::test {
namespace {

using test::Changes;
using test::kMebibyte;
using testing::Contains;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr double kGigabit = 1e9 / 8;

// Two channels of four flows, with cores to spare.
constexpr std::string_view kTcpPair = R"({
  "cluster": {"nodes": 2, "node": {"gpu": "h200", "gpus": 1, "nics": 1, "nic_rate": "100Gb/s"}, "transport": "socket",
              "socket": {"nic": "gvnic", "cores": 64, "receive_cpus": 0}},
  "nccl": {"env": {"NCCL_ALGO": "Ring", "NCCL_PROTO": "Simple"}},
  "collective": {"sizes": ["512MiB"]}})";
constexpr const char* kFastSocket = "cluster.transport=fast-socket";
constexpr const char* kOneSlowFlow = R"(cluster.socket.flow_rates=["0.5Gb/s","2.5Gb/s","2.5Gb/s","2.5Gb/s"])";
constexpr const char* kLowWaterMark = "nccl.env.NCCL_SOCK_NOTSENT_LOWAT=65536";
constexpr const char* kWideWindow = "nccl.env.NCCL_BUFFSIZE=67108864";

double bus_gigabits(const Changes& changes) { return point(kTcpPair, changes)["busbw_GBps"].get<double>() * 8; }
Changes warnings_of(std::string_view text, const Changes& changes) { return run(text, changes)["warnings"]; }

SocketSetup bare_sockets(bool deals_dynamically, Bytes send_buffer) {
  const Rate slow(kGigabit);
  return {.deals_dynamically = deals_dynamically,
          .threads = 2,
          .piece = kibibytes(128),
          .send_buffer = send_buffer,
          .flow_rates = {slow, 3 * slow},
          .ceilings = {Rate(kUnlimited), Rate(kUnlimited)},
          .thread_rate = Rate(kUnlimited),
          .cores = 64};
}

double stream_gigabits(const SocketSetup& setup, double message, int in_flight) {
  return message /
         SocketStream({&setup}, message).period({.window = in_flight, .in_flight = in_flight, .messages = 1 << 30}) /
         kGigabit;
}

TEST(SocketStream, StripingRunsAtFlowsTimesSlowest) {
  EXPECT_NEAR(stream_gigabits(bare_sockets(false, Bytes()), 8 * kMebibyte, 4), 2 * 1, 1e-6);
}

TEST(SocketStream, DynamicDealReachesTheSumOnlyIfQueuesFill) {
  EXPECT_NEAR(stream_gigabits(bare_sockets(true, Bytes()), 8 * kMebibyte, 4), 1 + 3, 0.05);
  // The kernel takes everything at once, so no queue is ever full.
  EXPECT_NEAR(stream_gigabits(bare_sockets(true, gibibytes(1)), 8 * kMebibyte, 4), 2 * 1, 1e-6);
  // Eight chunks in flight are four for each socket, whose queue holds six.
  EXPECT_NEAR(stream_gigabits(bare_sockets(true, Bytes()), kMebibyte / 2, 2), 2 * 1, 1e-6);
}

TEST(SocketStream, MessagesCompleteInOrder) {
  const SocketSetup setup = bare_sockets(true, Bytes());
  SocketStream stream({&setup}, kibibytes(128).real());
  const Duration on_slow_flow = stream.post({});
  EXPECT_EQ(on_slow_flow, kibibytes(128) / Rate(kGigabit));
  EXPECT_EQ(stream.post({}), on_slow_flow);
}

TEST(SocketStream, TheKernelTakesAMessageOneSendBufferAheadOfTheSlowestFlow) {
  const SocketSetup setup = bare_sockets(false, kibibytes(256));
  SocketStream stream({&setup}, 2 * kMebibyte);
  EXPECT_NEAR(in_seconds(stream.post({})), kMebibyte / kGigabit, 1e-9);
  EXPECT_NEAR(in_seconds(stream.accepted()), 0.75 * kMebibyte / kGigabit, 1e-9);
}

TEST(SocketStream, ASenderThatRunsAheadFillsTheSlowQueue) {
  // The window's 32 chunks are more than two queues hold, but the send buffers hide them unless more can follow.
  SocketSetup setup = bare_sockets(true, kibibytes(4096));
  setup.kernel_buffer = gibibytes(1);
  const auto gigabits = [&](int64_t in_flight, int64_t messages) {
    return kMebibyte / 2 / SocketStream({&setup}, kMebibyte / 2).period({8, in_flight, messages}) / kGigabit;
  };
  EXPECT_NEAR(gigabits(8, 10'000), 2 * 1, 1e-6);
  EXPECT_NEAR(gigabits(10'000, 16), 2 * 1, 1e-6);
  EXPECT_NEAR(gigabits(10'000, 10'000), 1 + 3, 0.2);
}

TEST(SocketStream, DrawnRatesHaveTheStatedMeanAndSpread) {
  SocketSetup setup = bare_sockets(false, Bytes());
  setup.spread = 0.3;
  constexpr int kDraws = 20'000;
  double sum = 0;
  double squares = 0;
  for (int draw = 0; draw < kDraws; ++draw) {
    const double rate = setup.rate_of(0, draw).count() / kGigabit;
    sum += rate;
    squares += (rate - 1) * (rate - 1);
  }
  EXPECT_NEAR(sum / kDraws, 1, 0.01);
  EXPECT_NEAR(std::sqrt(squares / kDraws), 0.3, 0.01);
}

TEST(Sockets, FastSocketNeedsFeedbackAndAWideWindowToGain) {
  constexpr double kStriped = 2 * 4 * 0.5;
  constexpr double kSum = 2 * (0.5 + 3 * 2.5);
  EXPECT_NEAR(bus_gigabits({kOneSlowFlow}), kStriped, 0.05);
  EXPECT_NEAR(bus_gigabits({kOneSlowFlow, kFastSocket}), kStriped, 0.05);
  EXPECT_NEAR(bus_gigabits({kOneSlowFlow, kFastSocket, kLowWaterMark}), kStriped, 0.05);
  EXPECT_NEAR(bus_gigabits({kOneSlowFlow, kFastSocket, "nccl.env.NCCL_BUFFSIZE=33554432"}), kStriped, 0.05);
  for (const char* feedback : {kLowWaterMark, "nccl.env.NCCL_MIN_ZCOPY_SIZE=1", "nccl.env.NCCL_SOCK_SEND_BUF=131072"}) {
    const double tuned = bus_gigabits({kOneSlowFlow, kFastSocket, feedback, kWideWindow});
    EXPECT_GT(tuned, 2 * kStriped) << feedback;
    EXPECT_LE(tuned, kSum) << feedback;
  }
  EXPECT_EQ(bus_gigabits({kOneSlowFlow, kFastSocket, kLowWaterMark, kWideWindow, "nccl.env.NCCL_FAST_SOCKET_ENABLE=0"}),
            bus_gigabits({kOneSlowFlow, kWideWindow}));
}

TEST(Sockets, FastSocketGainsWhereASenderCanRunAheadOfDelivery) {
  // A tree's leaf waits for nothing but its buffer. Of the 32 chunks in that, the slow socket is dealt the 6 that its
  // queue holds instead of 8, and at most a message's share more.
  for (const char* engine : {"engine=flow", "engine=chunk"}) {
    Changes changes{kOneSlowFlow, engine, "nccl.env.NCCL_ALGO=Tree", R"(collective.sizes=["4GiB"])"};
    const double striped = bus_gigabits(changes);
    changes.emplace_back(kFastSocket);
    const double gain = bus_gigabits(changes) / striped;
    EXPECT_GT(gain, 8.0 / 7) << engine;
    EXPECT_LT(gain, 8.0 / 6) << engine;
  }
}

TEST(Sockets, ThreadsAndTheNicLimitFlows) {
  const std::string gigabyte = R"(cluster.constants={"socket.pcie5.thread_rate": 1})";
  // Without helpers, one proxy thread copies both directions of both channels.
  const Changes alone{gigabyte, "nccl.env.NCCL_SOCKET_NTHREADS=0"};
  EXPECT_NEAR(bus_gigabits(alone), 8.0 / 2, 0.1);
  EXPECT_THAT(point(kTcpPair, alone)["bottleneck"], HasSubstr("proxy thread"));
  EXPECT_NEAR(bus_gigabits({gigabyte, "nccl.env.NCCL_SOCKET_NTHREADS=1", "nccl.env.NCCL_NSOCKS_PERTHREAD=8"}), 2 * 8,
              1);
  EXPECT_NEAR(bus_gigabits({"cluster.node.nic_rate=10Gb/s"}), 10 * 4096.0 / (4096 + 78), 0.3);
}

TEST(Sockets, PollingThreadsWithoutCoresStallTheirFlows) {
  const Changes roomy{"cluster.socket.flow_rate=2Gb/s"};
  EXPECT_NEAR(bus_gigabits(roomy), 2 * 4 * 2, 0.2);
  EXPECT_THAT(warnings_of(kTcpPair, roomy), IsEmpty());
  const Changes tight{roomy[0], "cluster.socket.cores=5", R"(cluster.constants={"socket.crowded_copy": 4,
      "socket.pcie5.thread_rate": 4, "socket.helper_cost": 1, "socket.contention": 0})"};
  // Eight receivers, the proxy and the caller poll on five cores, and a step ends with the later of two nodes.
  const double crowding = std::log(10.0 / 5) * (1 + 1.0 / 2);
  const double seconds_per_byte = 1 / (2 * kGigabit) + 4 * crowding / 4e9;
  EXPECT_NEAR(bus_gigabits(tight), 2 * 4 / seconds_per_byte / kGigabit, 0.4);
  EXPECT_THAT(warnings_of(kTcpPair, tight), Contains(HasSubstr("cluster.socket.cores")));
}

TEST(Sockets, FlowPlacementKeepsAConnectionsFlowsApart) {
  const auto gigabits = [](const char* placement) {
    return bus_gigabits({kFastSocket, placement, "cluster.nodes=16", "cluster.socket.receive_cpus=8",
                         "cluster.socket.flow_rate=8Gb/s", R"(cluster.constants={"socket.receive_cpu_rate": 1})",
                         "nccl.env.NCCL_SOCKET_NTHREADS=4", "nccl.env.NCCL_MAX_NCHANNELS=1"});
  };
  EXPECT_NEAR(gigabits("nccl.env.NCCL_FLOW_PLACEMENT_ENABLE=1"), 4 * 8, 1);
  // Four flows miss each other on eight CPUs four times in ten, which sixteen nodes will not all do.
  EXPECT_LE(gigabits("nccl.env.NCCL_FLOW_PLACEMENT_ENABLE=0"), 4 * 8 / 2.0);
}

TEST(Sockets, InliningSpinningAndPollingSaveLatency) {
  const auto small = [](const char* option) {
    return time_us(kTcpPair, {kFastSocket, option, "collective.sizes=[1024]",
                              R"(cluster.constants={"socket.wake_up": 50, "socket.interrupt": 3,
                                                    "socket.message_time": 0})"});
  };
  // An all-reduce of two ranks takes two hops.
  const double plain = small("seed=0");
  EXPECT_NEAR(plain - small("nccl.env.NCCL_INLINE_THRESHOLD=2048"), 2 * 50, 1);
  EXPECT_NEAR(plain - small("nccl.env.NCCL_THREAD_SPIN_ENABLE=1"), 2 * 50, 1);
  EXPECT_NEAR(plain - small("nccl.env.NCCL_SOCK_BUSY_POLL=50"), 2 * 3, 0.1);
}

TEST(Sockets, RandomFlowsFollowTheSeedAndSlowStriping) {
  const char* rate = "cluster.socket.flow_rate=4Gb/s";
  const double steady = time_us(kTcpPair, {rate});
  EXPECT_EQ(time_us(kTcpPair, {rate, "seed=1"}), steady);
  for (const char* noise :
       {"cluster.socket.flow_spread=0.3", "cluster.socket.flow_drift=0.3", "cluster.socket.loss=0.05"}) {
    const double first = time_us(kTcpPair, {rate, noise});
    EXPECT_GT(first, steady * 1.01) << noise;
    EXPECT_EQ(time_us(kTcpPair, {rate, noise}), first) << noise;
    EXPECT_NE(time_us(kTcpPair, {rate, noise, "seed=1"}), first) << noise;
  }
}

TEST(Sockets, FlowAgreesWithChunk) {
  const std::vector<Changes> settings{
      {kOneSlowFlow},
      {kOneSlowFlow, kFastSocket, kLowWaterMark, "nccl.env.NCCL_BUFFSIZE=16777216"},
      {"cluster.socket.flow_spread=0.4", "cluster.socket.flow_rate=5Gb/s", "nccl.env.NCCL_ALGO=Tree"},
      {"cluster.socket.flow_spread=0.3", "cluster.socket.flow_rate=5Gb/s", "nccl.env.NCCL_ALGO=Tree", kFastSocket},
      {"cluster.socket.flow_spread=0.3", "cluster.socket.flow_rate=5Gb/s", "cluster.node.gpus=8", kFastSocket},
      {"cluster.socket.flow_drift=0.3", "cluster.socket.flow_rate=5Gb/s", kFastSocket},
      {"cluster.socket.receive_cpus=8", "cluster.node.gpus=2", "cluster.socket.cores=8"}};
  for (Changes changes : settings) {
    changes.insert(changes.end(), {"cluster.nodes=3", R"(collective.sizes=["3GiB"])"});
    const double flow = time_us(kTcpPair, changes);
    changes.emplace_back("engine=chunk");
    EXPECT_NEAR(flow / time_us(kTcpPair, changes), 1, 0.05) << changes.front();
  }
}

TEST(Sockets, SettingsWithoutEffectAreNamed) {
  EXPECT_THAT(warnings_of(kTcpPair, {kLowWaterMark}), Contains(HasSubstr("NCCL_SOCK_NOTSENT_LOWAT has no effect")));
  EXPECT_THAT(warnings_of(kTcpPair, {kFastSocket, "nccl.env.NCCL_SOCKET_NTHREADS=8"}),
              Contains(HasSubstr("NCCL_SOCKET_NTHREADS has no effect")));
  EXPECT_THAT(warnings_of(kTcpPair, {kOneSlowFlow, "nccl.env.NCCL_SOCKET_NTHREADS=2"}), Contains(HasSubstr("4 rates")));
  EXPECT_THAT(warnings_of(kTcpPair, {kOneSlowFlow, "cluster.transport=roce"}),
              Contains(HasSubstr("cluster.socket has no")));
  EXPECT_THAT(warnings_of(kTcpPair, {"cluster.switchml.slots=8"}), Contains(HasSubstr("cluster.switchml has no")));
  EXPECT_THAT(refusal(kTcpPair, {"cluster.socket.flow_rates=[]"}), HasSubstr("cluster.socket.flow_rates"));
  EXPECT_THAT(refusal(kTcpPair, {kFastSocket, "nccl.env.NCCL_NUM_FLOW_ENGINE=17"}), HasSubstr("1 to 16"));
}

constexpr std::string_view kSwitchMlRack = R"({
  "cluster": {"nodes": 8, "node": {"gpu": "v100-sxm-16gb", "gpus": 1, "nics": 1, "nic_rate": "100Gb/s"},
              "transport": "roce", "aggregation": "switchml"},
  "collective": {"sizes": ["100MB"]}})";
constexpr const char* kNoAggregation = "cluster.aggregation=none";

double elements_per_second(const Changes& changes) {
  return point(kSwitchMlRack, changes)["algbw_GBps"].get<double>() * 1e9 / 4;
}

TEST(SwitchMl, MatchesThePublishedRateWhateverTheWorkers) {
  for (const char* workers : {"cluster.nodes=4", "cluster.nodes=8", "cluster.nodes=16"}) {
    for (const char* engine : {"engine=flow", "engine=chunk"}) {
      EXPECT_NEAR(elements_per_second({workers, engine}) / 2.8e9, 1, 0.05) << workers << engine;
    }
    EXPECT_THAT(warnings_of(kSwitchMlRack, {workers}), IsEmpty());
  }
}

TEST(SwitchMl, SmallPacketsPayMoreForHeaders) {
  for (const int elements : {32, 64, 256}) {
    const double ceiling = 100 * kGigabit / (4 * elements + 76) * elements;
    const double rate =
        elements_per_second({"cluster.switchml.host=dpdk", R"(cluster.constants={"switchml.threads": 16})",
                             "cluster.switchml.elements_per_packet=" + std::to_string(elements)});
    EXPECT_NEAR(rate / ceiling, 1, 0.03) << elements;
  }
}

TEST(SwitchMl, ASmallPoolSlowsItInProportion) {
  const double sixteen = elements_per_second({"cluster.switchml.slots=16"});
  EXPECT_NEAR(elements_per_second({"cluster.switchml.slots=32"}) / sixteen, 2, 0.03);
  EXPECT_NEAR(elements_per_second({"cluster.switchml.slots=64"}) / sixteen, 4, 0.06);
  EXPECT_EQ(point(kSwitchMlRack, {"cluster.switchml.slots=16"})["bottleneck"], "slot pool over round trip");
  EXPECT_NEAR(elements_per_second({"cluster.switchml.slots=8192"}) / elements_per_second({}), 1, 0.01);
}

TEST(SwitchMl, SendsEachByteOnceWhereARingSendsItNearlyTwice) {
  for (const int n : {4, 8, 16}) {
    const std::string nodes = "cluster.nodes=" + std::to_string(n);
    const double ring = point(kSwitchMlRack, {nodes, kNoAggregation, "nccl.env.NCCL_ALGO=Ring"})["fabric_bytes"];
    const double summed = point(kSwitchMlRack, {nodes})["fabric_bytes"];
    const double headers = (4096.0 + 82) / 4096 / ((4096.0 + 4 * 82 + 20) / 4096);
    EXPECT_NEAR(ring / summed, 2.0 * (n - 1) / n * headers, 1e-3);
  }
}

TEST(SwitchMl, EachLossIdlesASlotForATimeout) {
  // One of a use's 16 packets is lost with this chance, and the wait then dwarfs the round trip.
  const double retry = 1 - std::pow(1 - 0.01, 16);
  const auto rate_with = [](const std::string& slots) {
    return elements_per_second({"cluster.switchml.host=dpdk", "cluster.switchml.loss=0.01",
                                "cluster.switchml.timeout=10ms", "cluster.switchml.slots=" + slots,
                                R"(collective.sizes=["8GiB"])"});
  };
  // A lone slot has nobody to hold up.
  EXPECT_LT(rate_with("1"), 256 / (retry * 10e-3));
  EXPECT_GT(rate_with("1"), 256 / (retry * 10e-3) * 0.9);
  // Many do wait for each other when NCCL's buffers are full, but never longer than if each use of the pool stalled.
  EXPECT_LT(rate_with("512"), 512 * 256 / (retry * 10e-3) * 0.9);
  EXPECT_GT(rate_with("512"), 512 * 256 / 10e-3);
}

TEST(SwitchMl, OtherCollectivesFallBackAndSaySo) {
  const char* gather = "collective.op=all_gather";
  EXPECT_EQ(time_us(kSwitchMlRack, {gather}), time_us(kSwitchMlRack, {gather, kNoAggregation}));
  EXPECT_THAT(warnings_of(kSwitchMlRack, {gather}), Contains(HasSubstr("all_gather falls back to roce")));
  EXPECT_THAT(warnings_of(kSwitchMlRack, {"nccl.env.NCCL_ALGO=Ring"}), Contains(HasSubstr("SwitchML is not used")));
}

TEST(SwitchMl, TiersAndFasterChipsAreProjections) {
  const Changes large{"cluster.nodes=64", "cluster.node.gpu=a100-sxm-40gb", "cluster.node.gpus=8"};
  EXPECT_NEAR(elements_per_second(large) / 2.8e9, 1, 0.05);
  EXPECT_THAT(warnings_of(kSwitchMlRack, large), Contains(HasSubstr("64 workers, 2 tiers")));
  Changes fast{"cluster.node.gpu=h100-sxm", "cluster.node.nic_rate=400Gb/s", R"(collective.sizes=["1GiB"])"};
  EXPECT_NEAR(elements_per_second(fast) / (4 * 2.8e9), 1, 0.05);
  EXPECT_THAT(warnings_of(kSwitchMlRack, fast), Contains(HasSubstr("a later Tofino")));
  fast.emplace_back("cluster.switchml.switch=tofino");
  EXPECT_NEAR(elements_per_second(fast) / 2.8e9, 1, 0.05);
}

TEST(SwitchMl, RefusesWhatTheSwitchCannotHold) {
  EXPECT_THAT(refusal(kSwitchMlRack, {"cluster.switchml.slots=8193"}), HasSubstr("cluster.switchml.slots"));
  EXPECT_THAT(refusal(kSwitchMlRack, {"cluster.switchml.elements_per_packet=128"}), HasSubstr("32, 64 or 256"));
  EXPECT_THAT(refusal(kSwitchMlRack, {"cluster.switchml.elements_per_packet=32", "cluster.switchml.host=rdma"}),
              HasSubstr("dpdk"));
}

TEST(Sharp, HalvesNetworkBytesUntilNvlinkLimitsIt) {
  constexpr std::string_view kPod = R"({"cluster": {"from": "dgx-a100", "nodes": 8, "aggregation": "sharp"},
                                        "collective": {"sizes": ["4GiB"]}})";
  const char* one_nic = R"(cluster.node={"gpu": "a100-sxm-80gb", "nics": 1, "nic_rate": "100Gb/s"})";
  EXPECT_NEAR(time_us(kPod, {one_nic, kNoAggregation, "nccl.env.NCCL_ALGO=Ring"}) / time_us(kPod, {one_nic}),
              2.0 * 63 / 64, 0.05);
  EXPECT_LT(time_us(kPod, {kNoAggregation}) / time_us(kPod), 1.5);
  EXPECT_THAT(point(kPod)["bottleneck"], HasSubstr("NVLink"));
  EXPECT_THAT(warnings_of(kPod, {"cluster.transport=roce"}), Contains(HasSubstr("only on InfiniBand")));
}

}  // namespace
}  // namespace gradwire::test
