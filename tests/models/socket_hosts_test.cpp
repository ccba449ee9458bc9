// What a host's cores and threads do to NCCL over kernel TCP.

#include <gmock/gmock.h>

#include <nlohmann/json.hpp>
#include <random>

#include "tests/support.h"

namespace gradwire::test {
namespace {

constexpr std::string_view kTcpHosts = R"({
  "cluster": {"nodes": 4, "node": {"gpu": "h200", "gpus": 1, "nics": 1, "nic_rate": "400Gb/s"}, "transport": "socket",
              "socket": {"nic": "gvnic", "cores": 64, "receive_cpus": 0},
              "constants": {"socket.pcie5.thread_rate": 1, "socket.helper_cost": 2, "socket.contention": 0}},
  "nccl": {"env": {"NCCL_ALGO": "Ring", "NCCL_PROTO": "Simple"}},
  "collective": {"sizes": ["1GiB"]}})";

double host_bus_rate(const Changes& changes) { return point(kTcpHosts, changes)["busbw_GBps"]; }

// `constants` are those that differ from kTcpHosts'.
std::string host_constants(const Json& constants) {
  Json all = Json::parse(kTcpHosts)["cluster"]["constants"];
  all.update(constants);
  return "cluster.constants=" + all.dump();
}

TEST(SocketHosts, CoresCarryWhatANodeSendsAndReceives) {
  const std::string no_waits = host_constants({{"socket.crowded_copy", 0}});
  for (const int cores : {2, 4, 8}) {
    const Changes changes{no_waits, "cluster.socket.cores=" + std::to_string(cores)};
    // A core copies 1 GB/s alone and half that under helpers, and each byte is received and sent.
    EXPECT_NEAR(host_bus_rate(changes) / (cores / 2.0 / 2), 1, 0.03) << cores;
    EXPECT_THAT(point(kTcpHosts, changes)["bottleneck"], testing::HasSubstr("CPU cores"));
  }
}

TEST(SocketHosts, MoreThreadsLowerAHostsLimit) {
  const std::string contended = host_constants({{"socket.crowded_copy", 0}, {"socket.contention", 0.1}});
  for (const int channels : {4, 8}) {
    const int helpers = 2 * channels * 4;
    const double limit = 64 / (2 * (1 + 0.1 * (helpers - 1))) / 2;
    EXPECT_NEAR(host_bus_rate({contended, "nccl.env.NCCL_MIN_NCHANNELS=" + std::to_string(channels)}) / limit, 1, 0.03);
  }
}

TEST(SocketHosts, ACrowdedRingRunsAtItsUnluckiestNodesPace) {
  const auto seconds_per_gigabyte = [](int nodes) {
    return 1 / host_bus_rate({host_constants({{"socket.crowded_copy", 20}}), "cluster.socket.cores=4",
                              "cluster.nodes=" + std::to_string(nodes)});
  };
  // The longest of n waits grows as 1 + 1/2 + ... + 1/n, which is 2.083, 2.718 and 4.058 for these.
  const double base = seconds_per_gigabyte(4);
  EXPECT_NEAR((seconds_per_gigabyte(32) - base) / (seconds_per_gigabyte(8) - base), (4.058 - 2.083) / (2.718 - 2.083),
              0.2);
  EXPECT_NEAR(host_bus_rate({"cluster.nodes=32"}) / host_bus_rate({}), 1, 0.03);
}

TEST(SocketHosts, AllCommunicatorsOfAJobShareTheCores) {
  // Each GPU of a node has a data-parallel ring of its own, which alone would need few cores.
  constexpr std::string_view kStep = R"({"cluster": {"from": "gcp-a2", "nodes": 8},
      "training": {"model": "llama3-8b", "global_batch": 8, "micro_batch": 1, "gpus": 64, "tp": 8}})";
  const auto step_seconds = [&](const char* cores) {
    return run(kStep, {cores, R"(cluster.constants={"socket.crowded_copy": 0, "socket.pcie3.thread_rate": 1,
                                                    "socket.helper_cost": 2, "socket.contention": 0})"})
        ["training"]["step_s"]
            .get<double>();
  };
  // A node sends and receives 2 × 7/8 of 8 billion gradients, of two bytes or more, on cores that carry 0.5 GB/s each.
  const double core_seconds = 2 * (2 * 7.0 / 8 * 8e9 * 2) / 0.5e9;
  EXPECT_GT(step_seconds("cluster.socket.cores=8"), core_seconds / 8);
  EXPECT_LT(step_seconds("cluster.socket.cores=96"), step_seconds("cluster.socket.cores=8") / 2);
}

TEST(SocketHosts, NcclClampsItsThreads) {
  const char* many = "nccl.env.NCCL_SOCKET_NTHREADS=32";
  EXPECT_EQ(time_us(kTcpHosts, {many}), time_us(kTcpHosts, {"nccl.env.NCCL_SOCKET_NTHREADS=16"}));
  EXPECT_THAT(run(kTcpHosts, {many})["warnings"].dump(), testing::HasSubstr("at most 16"));
}

TEST(SocketHosts, ATreeWhosePortsAreIdleLosesNothingToCollisions) {
  const auto tree_us = [](double efficiency) {
    return time_us(kTcpHosts, {"nccl.env.NCCL_ALGO=Tree", "cluster.socket.flow_rate=1Gb/s",
                               host_constants({{"nccl.tree.efficiency", efficiency}})});
  };
  EXPECT_NEAR(tree_us(0.7) / tree_us(1), 1, 0.01);
}

constexpr std::string_view kA2Ring =
    R"({"cluster": {"from": "gcp-a2", "nodes": 64}, "nccl": {"env": {"NCCL_ALGO": "Ring"}},
                                         "collective": {"sizes": ["256MiB"]}})";

TEST(SocketHosts, TwiceTheBytesTakeLongerWhenTheyTakeTwiceTheSockets) {
  // Real NCCL on paced sockets took at least 1.16 times as long.
  EXPECT_GT(time_us(kA2Ring, {R"(collective.sizes=["512MiB"])"}), 1.16 * time_us(kA2Ring));
}

TEST(SocketHosts, A2ReachesWhatItsSmallerSizesWereMeasuredAt) {
  // Machines with four GPUs, capped at 50 Gb/s, carry 6.1 GB/s (eth-easl/sailor).
  EXPECT_GT(point(kA2Ring, {"cluster.nodes=4", R"(collective.sizes=["1GiB"])"})["busbw_GBps"], 6.1);
}

TEST(SocketHosts, FastSocketKeepsUpWithStockSocketsOnUnequalFlows) {
  // On real unequal flows it ran at 0.94 to 1.00 times their speed.
  for (const char* size :
       {R"(collective.sizes=["64MiB"])", R"(collective.sizes=["256MiB"])", R"(collective.sizes=["1GiB"])"}) {
    Changes changes{size, "cluster.socket.flow_spread=0.25", "cluster.socket.unluckiest=true"};
    const double stock = time_us(kA2Ring, changes);
    changes.emplace_back("cluster.transport=fast-socket");
    EXPECT_GT(stock / time_us(kA2Ring, changes), 0.92) << size;
  }
}

Json random_tcp_sweep(std::mt19937& random) {
  const auto any = [&](std::initializer_list<Json> options) { return *(options.begin() + random() % options.size()); };
  Json sweep = Json::parse(kTcpHosts);
  Json& cluster = sweep["cluster"];
  cluster.erase("constants");
  cluster["nodes"] = any({2, 3, 8, 16});
  cluster["transport"] = any({"socket", "socket", "fast-socket"});
  cluster["node"] = {{"gpu", any({"v100-sxm-16gb", "a100-sxm-40gb"})},
                     {"gpus", any({1, 8})},
                     {"nics", 1},
                     {"nic_rate", any({"25Gb/s", "100Gb/s"})}};
  cluster["socket"] = {{"nic", any({"other", "gvnic", "ena"})}, {"cores", any({8, 32, 96})}};
  sweep["collective"] = {{"op", any({"all_reduce", "all_gather"})}, {"sizes", Json::array()}};
  // From chunks of 64 KiB, below which the cost of a message hides that of its bytes, to chunks of 2 MiB.
  const int64_t chunks = 2 * cluster["nodes"].get<int64_t>() * cluster["node"]["gpus"].get<int64_t>();
  for (int64_t chunk = 64 << 10; chunk <= 2 << 20; chunk *= 2) {
    sweep["collective"]["sizes"].push_back(chunks * chunk);
    sweep["collective"]["sizes"].push_back(chunks * (chunk + chunk / 32));
  }
  return sweep;
}

// In the probe's runs, twice the bytes took 1.16 to 2.9 times as long, and 6% more bytes 0.90 to 1.26 times.
TEST(SocketHosts, TimeHasNoCliffOrPlateauInSize) {
  std::mt19937 random(13);
  for (int trial = 0; trial < 24; ++trial) {
    const Json sweep = random_tcp_sweep(random);
    const Json points = simulated(sweep)["collective"]["points"];
    const auto ratio = [&](size_t later, size_t earlier) {
      return points[later]["time_us"].get<double>() / points[earlier]["time_us"].get<double>();
    };
    for (size_t i = 0; i + 2 < points.size(); i += 2) {
      SCOPED_TRACE(points[i]["bytes"].dump() + " bytes on " + sweep["cluster"].dump());
      EXPECT_THAT(ratio(i + 2, i), testing::AllOf(testing::Gt(1.05), testing::Lt(2.9)));
      EXPECT_THAT(ratio(i + 1, i), testing::AllOf(testing::Gt(0.9), testing::Lt(1.26)));
    }
  }
}

}  // namespace
}  // namespace gradwire::test
