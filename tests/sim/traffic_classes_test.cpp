#include "sim/traffic_classes.h"

#include <gmock/gmock.h>

#include <nlohmann/json.hpp>
#include <random>

#include "tests/support.h"

namespace gradwire::test {
namespace {

using testing::DoubleNear;
using testing::ElementsAre;

TEST(TrafficClasses, ShareALinkByWeightHoweverManyFlowsEachHas) {
  const Uses one{{0, 1}};
  const Uses many{{0, 30}};
  const std::vector<Demand> demands{{.uses = one}, {.uses = many, .traffic_class = 1}};
  EXPECT_THAT(rates_by_class(demands, std::array{120.0}, std::array{3.0, 1.0}),
              ElementsAre(DoubleNear(90, 1e-6), DoubleNear(30.0 / 30, 1e-6)));
}

// Every flow is at its cap, or on a full resource where no class has more for its weight, and no flow of its own more.
TEST(TrafficClasses, RatesHoldTheCertificateOnRandomSystems) {
  constexpr size_t kResources = 6;
  constexpr double kSlack = 1e-4;
  const std::array weights{1.0, 2.0, 5.0};
  for (unsigned seed = 0; seed < 200; ++seed) {
    std::mt19937 random(seed);
    const auto draw = [&] { return 1.0 + random() % 9; };
    std::vector<double> capacities(kResources);
    for (double& capacity : capacities) capacity = 10 * draw();
    std::vector<Uses> uses(10);
    std::vector<Demand> demands;
    for (Uses& own : uses) {
      own = {{static_cast<ResourceId>(random() % kResources), draw()},
             {static_cast<ResourceId>(random() % kResources), draw()}};
      merge_repeats(own);
      demands.push_back({.uses = own, .cap = draw(), .traffic_class = static_cast<int>(random() % weights.size())});
    }
    const std::vector<double> rates = rates_by_class(demands, capacities, weights);
    std::array<std::array<double, 3>, kResources> used{};
    std::array<std::array<double, 3>, kResources> fastest{};
    for (size_t flow = 0; flow < rates.size(); ++flow) {
      for (const Use& use : uses[flow]) {
        const int own = demands[flow].traffic_class;
        used.at(use.resource).at(own) += use.coefficient * rates[flow];
        fastest.at(use.resource).at(own) = std::max(fastest.at(use.resource).at(own), rates[flow]);
      }
    }
    for (size_t flow = 0; flow < rates.size(); ++flow) {
      const int own = demands[flow].traffic_class;
      bool is_held = rates[flow] > demands[flow].cap * (1 - kSlack);
      for (const Use& use : uses[flow]) {
        const std::array<double, 3>& of = used.at(use.resource);
        const double fullness = (of[0] + of[1] + of[2]) / capacities[use.resource];
        EXPECT_LT(fullness, 1 + 1e-9) << seed;
        const double most = std::max({of[0] / weights[0], of[1] / weights[1], of[2] / weights[2]});
        is_held |= fullness > 1 - kSlack && of.at(own) / weights.at(own) > most * (1 - kSlack) &&
                   rates[flow] > fastest.at(use.resource).at(own) * (1 - kSlack);
      }
      EXPECT_TRUE(is_held) << seed;
    }
  }
}

TEST(TrafficClasses, ShieldARingFromAnAllToAll) {
  // Both jobs alone are held by the uplinks, which have a quarter of one port's rate.
  constexpr std::string_view kTwoJobs =
      R"({"cluster": {"nodes": 8, "node": {"gpus": 1, "nics": 1, "nic_rate": "100Gb/s"},
      "fabric": {"kind": "leaf-spine", "nodes_per_leaf": 4, "oversubscription": 16, "traffic_classes": {"gold": 3}}},
      "nccl": {"env": {"NCCL_ALGO": "Ring"}},
      "jobs": [{"placement": [0, 4], "traffic_class": "gold", "collective": {"sizes": ["32MiB"]}},
               {"placement": [1, 2, 3, 5, 6, 7], "collective": {"op": "alltoall", "sizes": ["32MiB"]}}]})";
  for (const std::string engine : {"flow", "chunk"}) {
    const Json jobs = run(kTwoJobs, {"engine=" + engine})["jobs"];
    EXPECT_NEAR(jobs[0]["slowdown"], (3 + 1) / 3.0, 0.1) << engine;
    EXPECT_NEAR(jobs[1]["slowdown"], (3 + 1) / 1.0, 0.4) << engine;
  }
  EXPECT_THAT(refusal(kTwoJobs, {"cluster.fabric.traffic_classes=null"}), testing::HasSubstr("give it a weight"));
}

}  // namespace
}  // namespace gradwire::test
