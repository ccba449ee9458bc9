#include "studies/compare.h"

#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "report/compare.h"
#include "tests/support.h"

namespace gradwire::test {
namespace {

using testing::Contains;
using testing::HasSubstr;

constexpr std::string_view kComparedSweep = R"({
  "cluster": {"from": "gcp-a2", "nodes": 2, "price_per_node_hour": 30}, "collective": {"sizes": ["64MiB", "1MiB"]}})";
// Sharded, the gradients need no all-reduce; unsharded, they are most of the step.
constexpr std::string_view kComparedRun = R"({
  "cluster": {"nodes": 8, "price_per_node_hour": 4, "transport": "roce",
              "node": {"gpu": "a100-sxm-80gb", "gpus": 1, "nics": 1, "nic_rate": "25Gb/s"}},
  "training": {"model": {"layers": 2, "hidden": 2048, "heads": 16, "vocab": 1024}, "seq_len": 128, "global_batch": 8,
               "tokens": "1B", "precision": "fp32", "tp": 1, "pp": 1}})";

Json compared(std::string_view text, const Json& variants, const Json& more = Json::object()) {
  Json request{{"scenario", scenario(text)}, {"variants", variants}};
  request.update(more);
  return to_json(compare(read_comparison_request(request)));
}

TEST(Compare, EachVariantIsItsOwnSimulation) {
  const Json result =
      compared(kComparedSweep, "socket,switchml,fat:roce+cluster.node.nic_rate=200Gb/s", {{"spreads", {0}}});
  const double socket = time_us(kComparedSweep);
  const double fat = time_us(kComparedSweep, {"cluster.transport=roce", "cluster.node.nic_rate=200Gb/s"});
  const Json& last = result["variants"][2];
  EXPECT_EQ(last["name"], "fat");
  EXPECT_NEAR(last["time_s"].get<double>() * 1e6, fat, 1e-6);
  EXPECT_NEAR(last["speedup"], socket / fat, 1e-9);
  EXPECT_NEAR(last["break_even_usd_per_node_hour"], 30 * (socket / fat - 1), 1e-9);
  EXPECT_EQ(last["points"].size(), 2);
  const Json& aggregated = result["variants"][1]["scenario"]["cluster"];
  EXPECT_EQ(aggregated["transport"], "socket");
  EXPECT_EQ(aggregated["node"], result["variants"][0]["scenario"]["cluster"]["node"]);
}

TEST(Compare, ShowsTheCommonLayoutAndEachOnesOwn) {
  const Json result = compared(kComparedRun, "roce,switchml");
  const Json& ring = result["variants"][0];
  const Json& summed = result["variants"][1];
  EXPECT_EQ(summed["layout"], ring["layout"]);
  EXPECT_NE(summed["layout"]["sharding"], "none");
  EXPECT_NEAR(summed["speedup"], 1, 0.01);
  EXPECT_THAT(result["warnings"], Contains(HasSubstr("switchml: SwitchML serves all_reduce only")));

  const Json& own = summed["own_layout"];
  EXPECT_EQ(own["layout"]["sharding"], "none");
  EXPECT_GT(own["speedup"], 1.3);
  // At that price the faster run costs what the baseline does.
  const double price = 4 + own["break_even_usd_per_node_hour"].get<double>();
  EXPECT_NEAR(own["days"].get<double>() * 24 * 8 * price / ring["cost_usd"].get<double>(), 1, 1e-9);
  EXPECT_EQ(test::simulated(summed["scenario"])["training"]["step_s"], summed["time_s"]);
}

TEST(Compare, FindsWhereTheSpreadFlipsTheRanking) {
  // Equal flows give sockets twice what the narrow RDMA NIC carries.
  const Json variants{{{"name", "tcp"}, {"cluster.socket.flow_rate", "4Gb/s"}},
                      "rdma:roce+cluster.node.nic_rate=16Gb/s"};
  const Json result = compared(kComparedSweep, variants, {{"spreads", {0, 0.2, 1}}});
  const Json& scan = result["flow_spread"];
  EXPECT_LT(scan["points"][0]["speedup"]["rdma"], 1);
  EXPECT_GT(scan["points"][2]["speedup"]["rdma"], 1);
  ASSERT_EQ(scan["flips"].size(), 1);
  EXPECT_EQ(scan["flips"][0]["faster_above"], "rdma");
  EXPECT_GT(scan["flips"][0]["flow_spread"], 0.2);
  EXPECT_LT(scan["flips"][0]["flow_spread"], 1);
  EXPECT_FALSE(compared(kComparedSweep, "roce,sharp").contains("flow_spread"));
}

TEST(Compare, GivesTheRangeOverSeeds) {
  const std::vector<std::string> unequal{"cluster.socket.flow_spread=0.5", "cluster.socket.flow_rate=4Gb/s"};
  const Json result =
      compared(kComparedSweep, "roce,unequal:" + unequal[0] + "+" + unequal[1], {{"seeds", 2}, {"spreads", {0}}});
  const double first = time_us(kComparedSweep, unequal);
  const double second = time_us(kComparedSweep, {unequal[0], unequal[1], "seed=1"});
  const Json& range = result["variants"][1]["time_range_s"];
  EXPECT_NE(first, second);
  EXPECT_NEAR(range[0].get<double>() * 1e6, std::min(first, second), 1e-6);
  EXPECT_NEAR(range[1].get<double>() * 1e6, std::max(first, second), 1e-6);
}

TEST(Compare, TheUnluckiestFlowsKeepRanksAlike) {
  std::vector<std::string> changes{"cluster.transport=socket", "cluster.socket.flow_rate=2Gb/s",
                                   "training.sharding=none"};
  const double equal = run(kComparedRun, changes)["training"]["step_s"];
  changes.insert(changes.end(), {"cluster.socket.flow_spread=0.3", "cluster.socket.unluckiest=true"});
  const Json worst = run(kComparedRun, changes);
  EXPECT_EQ(worst["folding"]["simulated_ranks"], 1);
  EXPECT_GT(worst["training"]["step_s"], equal * 1.3);
}

TEST(Compare, TheCommandPrintsTablesAndRefusesBadVariants) {
  const std::string line = "compare --cluster gcp-a2 --nodes 2 -b 4M --seeds 1 --spreads 0,0.5 --variants ";
  const Outcome done = command(line + "socket,sharp");
  EXPECT_EQ(done.status, 0);
  EXPECT_THAT(done.out, HasSubstr("2 x (8 a100-sxm-40gb, 1 x 100Gb/s), infiniband, leaf-spine fabric, SHARP"));
  EXPECT_THAT(done.out, HasSubstr("flow_spread"));
  EXPECT_EQ(command(line + "socket,sharp --gpus 16").out, done.out);
  EXPECT_THAT(command("compare -b 1M --variants roce,sharp").err, HasSubstr("nothing crosses the network"));
  const std::vector<std::pair<std::string, std::string>> faults{{"socket", "give 2 to"},
                                                                {"socket,socket", "two are called"},
                                                                {"socket,fastsoket", "fast-socket"},
                                                                {"socket,cluster.nodez=3", "variant cluster.nodez=3"},
                                                                {"socket,collective.sizes=[1,2]", "its sizes"},
                                                                {"socket,roce --model gpt3-175b", "one workload"},
                                                                {"socket,roce --gpus 12", "--nodes"}};
  for (const auto& [variants, advice] : faults) {
    const Outcome refused = command(line + variants);
    EXPECT_EQ(refused.status, 2) << variants;
    EXPECT_THAT(refused.err, HasSubstr(advice)) << variants;
  }
}

}  // namespace
}  // namespace gradwire::test
