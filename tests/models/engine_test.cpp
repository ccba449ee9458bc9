#include <fmt/core.h>
#include <gmock/gmock.h>

#include <random>

#include "models/engine/closed_form.h"
#include "models/engine/folding.h"
#include "models/engine/player.h"
#include "tests/bed.h"

namespace gradwire {
namespace {

using test::Bed;

// A random small cluster, on which `algorithm` is allowed, with a size and perhaps a fault.
Json random_scenario(std::mt19937& random, const std::string& algorithm, const std::string& op) {
  const auto any = [&](std::initializer_list<Json> values) { return values.begin()[random() % values.size()]; };
  const bool is_nvls = algorithm.starts_with("NVLS");
  const int gpus = algorithm == "PAT" ? 1 : (is_nvls || algorithm == "CollNetDirect" ? 4 : any({1, 2, 4}).get<int>());
  const int nodes = algorithm == "NVLS" ? 1 : any({2, 3, 4, 6}).get<int>();
  Json cluster{{"nodes", nodes},
               {"node",
                {{"gpu", is_nvls ? "h100-sxm" : any({"h100-sxm", "a100-sxm-80gb"})},
                 {"gpus", gpus},
                 {"nic_rate", any({"100Gb/s", "200Gb/s"})}}},
               {"transport", any({"roce", "infiniband"})},
               {"fabric",
                {{"kind", "leaf-spine"},
                 {"nodes_per_leaf", 2},
                 {"routing", any({"ecmp", "adaptive"})},
                 {"oversubscription", any({1, 2})}}}};
  if (algorithm.starts_with("CollNet")) cluster.update({{"transport", "infiniband"}, {"aggregation", "sharp"}});
  if (random() % 3 == 0) cluster["faults"] = {{{"kind", "slow-nic"}, {"node", nodes - 1}, {"factor", 0.5}}};
  Json scenario{{"seed", random() % 1000},
                {"cluster", cluster},
                {"collective", {{"op", op}, {"sizes", {any({"1KiB", "300KiB", "20MiB", "200MiB", "700MiB"})}}}}};
  if (algorithm != "P2P") scenario["nccl"]["env"]["NCCL_ALGO"] = algorithm;
  return scenario;
}

class EveryAlgorithm : public testing::TestWithParam<std::pair<const char*, const char*>> {
 protected:
  template <class Check>
  static void on_random_scenarios(int count, Check check) {
    std::mt19937 random(std::string_view(GetParam().first).size() + 100 * std::string_view(GetParam().second).size());
    for (int index = 0; index < count; ++index) {
      const std::string text = random_scenario(random, GetParam().first, GetParam().second).dump();
      SCOPED_TRACE(text);
      check(text);
    }
  }
};

TEST_P(EveryAlgorithm, FlowAgreesWithChunkWhereItPlaysTheCall) {
  on_random_scenarios(6, [](const std::string& text) {
    const Json flow = test::point(text);
    EXPECT_EQ(flow["algorithm"], GetParam().first);
    EXPECT_NE(flow.value("closed_form", false), true);
    EXPECT_NEAR(flow["time_us"].get<double>() / test::time_us(text, {"engine=chunk"}), 1, 0.005);
  });
}

TEST_P(EveryAlgorithm, ExactShortcutsChangeNothing) {
  on_random_scenarios(4, [](const std::string& text) {
    const double plain =
        test::time_us(text, {"shortcuts.closed_form=false", "shortcuts.fold=false", "shortcuts.memoise=false"});
    EXPECT_NEAR(test::time_us(text, {"shortcuts.closed_form=false"}) / plain, 1, 1e-3);
  });
}

TEST_P(EveryAlgorithm, NoLinkIsOverCapacityAndASlowerOneNeverHelps) {
  on_random_scenarios(4, [](const std::string& text) {
    const test::Scratch scratch;
    const test::Outcome first = test::command("run - --json --links " + scratch.path("links.csv"), text);
    EXPECT_EQ(first.out, test::command("run - --json --links " + scratch.path("links.csv"), text).out);
    const Json result = Json::parse(first.out);
    EXPECT_FALSE(result.at("links").empty());
    for (const Json& link : result["links"]) EXPECT_LE(link["utilisation"].get<double>(), 1 + 1e-9) << link;
    const Json& point = result["collective"]["points"][0];
    EXPECT_NE(point["bottleneck"], "");
    EXPECT_GE(test::time_us(text, {R"(cluster.faults=[{"kind": "slow-nic", "node": 0, "factor": 0.2}])"}),
              0.999 * test::time_us(text, {"cluster.faults=[]"}));
  });
}

INSTANTIATE_TEST_SUITE_P(Engines, EveryAlgorithm,
                         testing::Values(std::pair("Ring", "all_reduce"), std::pair("Ring", "all_gather"),
                                         std::pair("Ring", "reduce_scatter"), std::pair("Ring", "broadcast"),
                                         std::pair("Ring", "reduce"), std::pair("Tree", "all_reduce"),
                                         std::pair("NVLS", "all_reduce"), std::pair("NVLSTree", "all_reduce"),
                                         std::pair("PAT", "all_gather"), std::pair("CollNetChain", "all_reduce"),
                                         std::pair("CollNetDirect", "all_reduce"), std::pair("P2P", "alltoall"),
                                         std::pair("P2P", "sendrecv")),
                         [](const auto& each) { return fmt::format("{}_{}", each.param.first, each.param.second); });

TEST(ClosedForm, IsWithinTenPercentOfPlayingLargeCollectives) {
  using nccl::Algorithm;
  for (const Algorithm algorithm : {Algorithm::kRing, Algorithm::kTree, Algorithm::kNvlsTree}) {
    for (const char* faults : {"faults=[]", R"(faults=[{"kind": "slow-nic", "node": 2, "factor": 0.5}])"}) {
      Bed bed(R"({"from": "dgx-h100", "nodes": 4, "node": {"gpus": 4, "nics": 4}})", {faults});
      Group group = bed.everyone();
      const Call call{Op::kAllReduce, mebibytes(512)};
      const nccl::Choice choice = bed.network.choose(group, call, nccl::Method{algorithm});
      const KernelPlan plan = bed.network.plan(group, call, choice);
      const Wiring wiring = folded(plan.wiring());
      const Chunking& chunking = plan.chunking;
      EXPECT_NEAR(closed_form(wiring, chunking).time / play_alone(wiring, chunking), 1, 0.1)
          << name_of(algorithm) << faults;
    }
  }
}

TEST(ClosedForm, AWideAllToAllLoadsEachLinkAsItsPairsDo) {
  for (const char* change : {"fabric.routing=ecmp", "fabric.routing=adaptive", "node.gpu_direct=false"}) {
    const auto loads = [&](bool closed_form) {
      Bed bed(R"({"from": "dgx-h100", "nodes": 17, "fabric": {"nodes_per_leaf": 4}})", {change},
              {.shortcuts = {.closed_form = closed_form}});
      Group group = bed.everyone();
      const Cost cost = bed.network.cost(group, {Op::kAllToAll, mebibytes(17)});
      std::vector<double> bytes(bed.cluster.link_count());
      cost.link_loads->count(cost.work, bytes);
      return bytes;
    };
    EXPECT_THAT(loads(true), testing::Pointwise(testing::DoubleNear(1), loads(false))) << change;
  }
}

TEST(ClosedForm, AWideAllToAllIsWithinFivePercentOfPlayingEveryPair) {
  constexpr std::string_view kWide =
      R"({"cluster": {"from": "dgx-h100", "nodes": 17}, "collective": {"op": "alltoall", "sizes": ["256MiB"]}})";
  const Json formula = test::point(kWide);
  EXPECT_EQ(formula["closed_form"], true);
  EXPECT_NEAR(formula["time_us"].get<double>() / test::time_us(kWide, {"shortcuts.closed_form=false"}), 1, 0.05);
}

}  // namespace
}  // namespace gradwire
