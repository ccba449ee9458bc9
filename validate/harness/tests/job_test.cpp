// Processes, played by threads on loopback, and the ranks within one.

#include "host/job.h"

#include <sys/socket.h>
#include <unistd.h>

#include <future>

#include "host/pacing.h"
#include "host/together.h"
#include "tests/support.h"

namespace probe {
namespace {

using Texts = std::vector<std::string>;
constexpr const char* kHost = "127.0.0.1";
constexpr double kPatient = 20;
constexpr double kImpatient = 1;

class Job : public testing::Test {
 protected:
  using Body = std::function<std::string(Rendezvous&, int)>;

  // What the body returns, or the error.
  std::future<std::string> start(int rank, int size, double timeout_s, const Body& body = {}) const {
    return std::async(std::launch::async, [=]() -> std::string {
      try {
        Rendezvous rendezvous({rank, size, kHost, port_}, timeout_s);
        return body ? body(rendezvous, rank) : "met";
      } catch (const std::exception& error) {
        return error.what();
      }
    });
  }

  Texts run(const std::vector<int>& ranks, int size, double timeout_s, const Body& body = {}) const {
    std::vector<std::future<std::string>> processes;
    processes.reserve(ranks.size());
    for (const int rank : ranks) processes.push_back(start(rank, size, timeout_s, body));
    Texts results;
    for (auto& process : processes) results.push_back(process.get());
    return results;
  }

  int port_ = Socket::listen(kHost, 0).port();
};

TEST_F(Job, CarriesLargeBinaryMessagesInRankOrderThoughRankZeroStartsLast) {
  const std::string id(1 << 22, '\0');
  const Texts results = run({2, 1, 0}, 3, kPatient, [&](Rendezvous& rendezvous, int rank) {
    const std::string all = join(rendezvous.gather(std::to_string(rank)));
    return all + (rendezvous.broadcast(rank == 0 ? id : "") == id ? "+" : "-");
  });
  EXPECT_EQ(results, (Texts{"+", "+", "0, 1, 2+"}));
}

TEST_F(Job, EveryoneLearnsWhichRanksAreMissing) {
  for (const std::string& error : run({0, 2, 6}, 8, kImpatient)) {
    EXPECT_TRUE(mentions(error, "ranks 1, 3-5, 7 of 8 did not reach 127.0.0.1:" + std::to_string(port_)));
  }
}

TEST_F(Job, AMissingRankZeroIsNamed) { EXPECT_TRUE(mentions(start(1, 2, 0.1).get(), "rank 0 is missing")); }

TEST_F(Job, ARankThatStopsIsNamed) {
  const Texts errors = run({0, 1, 2}, 3, kPatient, [](Rendezvous& rendezvous, int rank) {
    if (rank != 2) gather_results(rendezvous, {});
    return "done";
  });
  EXPECT_TRUE(mentions(errors[0], "rank 2 stopped"));
  EXPECT_TRUE(mentions(errors[1], "rank 2 stopped"));
}

TEST_F(Job, RefusesARankTwice) {
  for (const std::string& error : run({0, 1, 1}, 3, kPatient)) EXPECT_EQ(error, "two processes claim rank 1");
}

TEST_F(Job, RefusesAnotherSize) {
  auto root = start(0, 2, kPatient);
  EXPECT_TRUE(mentions(start(1, 4, kPatient).get(), "rank 1 expects 4 processes"));
  EXPECT_TRUE(mentions(root.get(), "rank 0 expects 2"));
}

TEST_F(Job, IgnoresStrangers) {
  auto root = start(0, 2, kPatient);
  Socket::connect(kHost, port_, after(kPatient));
  Socket::connect(kHost, port_, after(kPatient)).send("hello", after(kPatient));
  EXPECT_EQ(start(1, 2, kPatient).get(), "met");
  EXPECT_EQ(root.get(), "met");
}

TEST_F(Job, SaysWhenThePortIsTaken) {
  const Socket taken = Socket::listen(kHost, port_);
  EXPECT_TRUE(mentions(start(0, 2, kPatient).get(), "cannot listen on port " + std::to_string(port_)));
}

TEST_F(Job, NumbersNodesAndLocalRanksByHostName) {
  const Texts hosts = {"z", "a", "z", "a", "z"};
  const Texts seats = run({0, 1, 2, 3, 4}, 5, kPatient, [&](Rendezvous& rendezvous, int rank) {
    const Seat seat = take_seat(rendezvous, hosts[rank], {});
    return Json{seat.node, seat.local_rank, seat.nodes}.dump();
  });
  EXPECT_EQ(seats, (Texts{"[0,0,2]", "[1,0,2]", "[0,1,2]", "[1,1,2]", "[0,2,2]"}));
}

TEST_F(Job, GivesRanksOnlyToTheProcessesWithinGpusPerNode) {
  Options options;
  options.gpus_per_process = 2;
  options.gpus_per_node = 4;
  const Texts seats = run({0, 1, 2, 3, 4, 5}, 6, kPatient, [&](Rendezvous& rendezvous, int rank) {
    const Seat seat = take_seat(rendezvous, rank < 3 ? "a" : "b", options);
    return Json{seat.first_rank, seat.local_ranks, seat.all_ranks}.dump();
  });
  EXPECT_EQ(seats, (Texts{"[0,2,8]", "[2,2,8]", "[4,0,8]", "[4,2,8]", "[6,2,8]", "[8,0,8]"}));
}

TEST_F(Job, RefusesProcessesWithOtherSizes) {
  const Texts errors = run({0, 1, 2}, 3, kPatient, [](Rendezvous& rendezvous, int rank) {
    Options options;
    options.sizes = {(1LL << 32) + (rank == 1 ? 4 : 0)};
    return std::to_string(take_seat(rendezvous, "host", options).node);
  });
  for (const std::string& error : errors) EXPECT_TRUE(mentions(error, "rank 1 got other"));
}

TEST_F(Job, ReportsTheMedianOverRepeatsOfTheMeanOverRanks) {
  const Texts results = run({0, 1}, 2, kPatient, [](Rendezvous& rendezvous, int rank) {
    const double s = rank == 0 ? 1e-3 : 3e-3;  // the mean is 2 ms, times 9, 1 and 2
    const auto all = gather_results(rendezvous, std::vector<RankResult>(2, {{9 * s, s, 2 * s}, rank}));
    return rank == 0 ? one_line(summarise(Op::kAllReduce, extent(Op::kAllReduce, kFloat, 8'000'000, 4), all)) : "";
  });
  const Json point = Json::parse(results[0]);
  EXPECT_EQ(point.at("time_us"), 2 * 2000);
  EXPECT_EQ(point.at("slowest_rank_us"), 2 * 3000);
  EXPECT_EQ(point.at("busbw_GBps"), 8.0 / 4 * 2 * 3 / 4);
  EXPECT_EQ(point.at("wrong_values"), 2);
}

TEST(Topology, AGpuIsSharedOnlyWithinANode) {
  const auto at = [](int node, const char* pci) { return Json{{"node", node}, {"pci", pci}}; };
  EXPECT_FALSE(shares_a_gpu({at(0, "a"), at(0, "b"), at(1, "a")}));
  EXPECT_TRUE(shares_a_gpu({at(0, "a"), at(0, "b"), at(0, "a")}));
}

TEST(Topology, EightTasksThatEachTakeAllEightGpusAreToldToBeOne) {
  Json topology;
  for (int rank = 0; rank < 2 * 8 * 8; ++rank)
    topology.push_back({{"node", rank / 64}, {"pci", std::to_string(rank % 8)}});
  EXPECT_TRUE(shares_a_gpu(topology));
  EXPECT_TRUE(mentions(advice_on_shared_gpus(topology, 8), "64 ranks on 8 GPUs: start at most 1 process"));
}

// Rank 5 stays stuck until the failure has been reported.
std::string failure_with_a_stuck_rank(double timeout_s, const std::function<void()>& rank_four) {
  std::promise<std::string> failure;
  const std::shared_future<std::string> reported = failure.get_future();
  run_together(
      {4, 5}, "a test", timeout_s, [&](size_t i) { i == 0 ? rank_four() : reported.wait(); },
      [&](const std::string& message) { failure.set_value(message); });
  return reported.get();
}

TEST(Together, NamesTheRankThatHangs) {
  EXPECT_TRUE(mentions(failure_with_a_stuck_rank(0.5, [] {}), "rank 5 did not finish a test"));
}

TEST(Together, ReportsAnErrorWithoutWaitingForTheOthers) {
  EXPECT_EQ(failure_with_a_stuck_rank(3600, [] { throw std::runtime_error("broken"); }),
            "rank 4 failed in a test: broken");
}

// Asks the kernel what the next socket to be connected is held to.
uint64_t pacing_of_next_socket(const Socket& listener) {
  const int fd = socket(AF_INET, SOCK_STREAM, 0);  // the lowest free number, which the connection then takes
  close(fd);
  const Socket connection = Socket::connect(kHost, listener.port(), after(kPatient));
  uint64_t rate = 0;
  socklen_t size = sizeof rate;
  EXPECT_EQ(getsockopt(fd, SOL_SOCKET, SO_MAX_PACING_RATE, &rate, &size), 0);
  return rate;
}

TEST(Pacing, DealsRatesToEachListenersSocketsInOrder) {
  constexpr uint64_t kFree = ~uint64_t{0};
  const Socket first = Socket::listen(kHost, 0);
  const Socket second = Socket::listen(kHost, 0);
  pace_new_sockets({1e6, 5e9});
  EXPECT_EQ(pacing_of_next_socket(first), 1'000'000);
  EXPECT_EQ(pacing_of_next_socket(second), 1'000'000);
  EXPECT_EQ(pacing_of_next_socket(first), 5'000'000'000);
  EXPECT_EQ(pacing_of_next_socket(first), kFree);
  EXPECT_EQ(paced_sockets(), 3);

  pace_new_sockets({7e6});
  for (int i = 0; i < 3; ++i) EXPECT_EQ(pacing_of_next_socket(first), 7'000'000);
  pace_new_sockets({});
  EXPECT_EQ(pacing_of_next_socket(first), kFree);
}

}  // namespace
}  // namespace probe
