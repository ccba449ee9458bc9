#include <fmt/core.h>
#include <gmock/gmock.h>

#include <nlohmann/json.hpp>
#include <random>

#include "tests/support.h"

namespace gradwire::test {
namespace {

using testing::HasSubstr;

constexpr double kLawPortGbps = 100;

// A small fabric, which can be put in a scenario by its keys or cable by cable, as docs/hardware.md describes them.
struct DrawnFabric {
  explicit DrawnFabric(unsigned seed) : random(seed) {
    kind = pick<const char*>({"leaf-spine", "fat-tree", "rail", "multi-plane"});
    routing = pick<const char*>({"adaptive", "ideal", "ecmp", "spray"});
    transport = pick<const char*>({"roce", "infiniband", "efa", "slingshot", "socket", "fast-socket"});
    aggregation = pick<const char*>({"none", "none", "sharp", "switchml"});
    op = aggregation == "none" ? pick<const char*>({"alltoall", "all_reduce", "all_gather"}) : "all_reduce";
    // One NIC a GPU keeps every channel of a socket transport on its plane.
    nics = kind == "multi-plane" || transport.ends_with("socket") ? 1 : pick({1, 2});
    nodes_per_leaf = pick({2, 4}) * (has_rails() ? 2 : 2 / nics);
    oversubscription = pick({1, 2});
    radix = 16;
    leaves_per_pod = kind == "fat-tree" ? 2 : 0;
    core_oversubscription = kind == "fat-tree" ? pick({1, 2}) : 1;
    blocks = kind == "fat-tree" ? 4 : pick({2, 3});
    uplink_latency_us = pick({0, 40});
    core_latency_us = kind == "fat-tree" ? pick({0, 100}) : 0;
  }

  template <class Value>
  Value pick(std::initializer_list<Value> values) {
    return values.begin()[random() % values.size()];
  }

  bool has_rails() const { return kind == "rail" || kind == "multi-plane"; }
  int rails() const { return has_rails() ? nics : 1; }
  int nodes() const { return blocks * nodes_per_leaf; }
  int leaves() const { return blocks * rails(); }
  int pod_size() const { return leaves_per_pod > 0 ? leaves_per_pod : leaves(); }
  int pods() const { return leaves() / pod_size(); }
  int uplinks() const { return nodes_per_leaf * nics / rails() / oversubscription; }
  int cables_per_spine() const {
    const int ports_down = pods() > 1 ? radix * core_oversubscription / (core_oversubscription + 1) : radix;
    return std::min(uplinks(), ports_down / pod_size());
  }
  int spines() const { return (uplinks() + cables_per_spine() - 1) / cables_per_spine(); }

  void add_faults() {
    const auto below = [&](int count) { return static_cast<int>(random() % count); };
    faults.push_back({{"kind", "slow-link"}, {"leaf", below(leaves())}, {"uplink", below(uplinks())}, {"factor", 0.1}});
    if (spines() > 1) {
      faults.push_back({{"kind", "dead-spine"}, {"spine", below(spines() * pods())}});
    } else {
      faults.push_back({{"kind", "dead-link"}, {"leaf", below(leaves())}, {"uplink", below(uplinks())}});
    }
  }

  // Of a leaf's uplink, or with `leaf` -1, of the spine itself.
  double health(int spine, int leaf, int uplink) const {
    double left = 1;
    for (const Json& fault : faults) {
      const bool is_here =
          fault.contains("spine") ? fault["spine"] == spine : fault["leaf"] == leaf && fault["uplink"] == uplink;
      if (is_here) left *= fault.value("factor", 0.0);
    }
    return left;
  }

  Json with(const Json& fabric, const Json& listed_faults, const char* size) const {
    const Json node{
        {"gpu", "a100-sxm-80gb"}, {"gpus", nics}, {"nics", nics}, {"nic_rate", "100Gb/s"}, {"pcie_switches", nics}};
    Json cluster{{"nodes", nodes()},           {"node", node},     {"transport", transport},
                 {"aggregation", aggregation}, {"fabric", fabric}, {"faults", listed_faults}};
    cluster["fabric"]["routing"] = routing;
    return {{"cluster", cluster}, {"collective", {{"op", op}, {"sizes", {size}}}}};
  }

  Json generated(const char* size) const {
    return with({{"kind", kind},
                 {"radix", radix},
                 {"nodes_per_leaf", nodes_per_leaf},
                 {"leaves_per_pod", leaves_per_pod},
                 {"oversubscription", oversubscription},
                 {"core_oversubscription", core_oversubscription},
                 {"uplink_latency", fmt::format("{}us", uplink_latency_us)},
                 {"core_latency", fmt::format("{}us", core_latency_us)}},
                faults, size);
  }

  Json listed(const char* size) const {
    Json switches = Json::array();
    Json links = Json::array();
    const auto join = [&](const std::string& from, const std::string& to, double left, double latency_us) {
      if (std::ranges::find(switches, Json(to)) == switches.end()) switches.push_back(to);
      if (left == 0) return;
      links.push_back({{"from", from},
                       {"to", to},
                       {"rate", fmt::format("{}Gb/s", kLawPortGbps * left)},
                       {"latency", fmt::format("{}us", latency_us / 2)}});
    };
    for (int leaf = 0; leaf < leaves(); ++leaf) {
      const int first = leaf / rails() * nodes_per_leaf;
      switches.push_back(
          {{"name", fmt::format("leaf{}", leaf)}, {"nodes", fmt::format("{}-{}", first, first + nodes_per_leaf - 1)}});
      if (rails() > 1) switches.back()["nics"] = {leaf % rails()};
      for (int uplink = 0; uplink < uplinks(); ++uplink) {
        const int spine = leaf / pod_size() * spines() + uplink / cables_per_spine();
        join(fmt::format("leaf{}", leaf), fmt::format("spine{}", spine), health(spine, leaf, uplink),
             uplink_latency_us);
      }
    }
    for (int spine = 0; pods() > 1 && spine < pods() * spines(); ++spine) {
      const int place = spine % spines();
      const int from_each_leaf = std::min(cables_per_spine(), uplinks() - place * cables_per_spine());
      for (int cable = 0; cable < from_each_leaf * pod_size() / core_oversubscription; ++cable) {
        join(fmt::format("spine{}", spine), fmt::format("core{}.{}", place, cable / (radix / pods())),
             health(spine, -1, -1), core_latency_us);
      }
    }
    return with({{"switches", switches}, {"links", links}}, Json::array(), size);
  }

  // What can leave the first block of nodes, in bytes a microsecond.
  double first_cut() const {
    double cables = 0;
    for (int leaf = 0; leaf < rails(); ++leaf) {
      for (int uplink = 0; uplink < uplinks(); ++uplink) cables += health(uplink / cables_per_spine(), leaf, uplink);
    }
    return cables * kLawPortGbps * 1e3 / 8;
  }

  std::mt19937 random;
  std::string kind, routing, transport, aggregation, op;
  int nics, nodes_per_leaf, oversubscription, radix, leaves_per_pod, core_oversubscription, blocks;
  int uplink_latency_us, core_latency_us;
  Json faults = Json::array();
};

double first_time_us(const Json& result) { return result["collective"]["points"][0]["time_us"]; }

TEST(FabricLaws, AGeneratedFabricEqualsItsCablesListed) {
  for (unsigned seed = 0; seed < 48; ++seed) {
    DrawnFabric fabric(seed);
    if (seed % 2 == 1) fabric.add_faults();
    SCOPED_TRACE(fabric.generated("8MiB").dump());
    const Json generated = simulated(fabric.generated("8MiB"));
    const Json listed = simulated(fabric.listed("8MiB"));
    EXPECT_NEAR(first_time_us(generated) / first_time_us(listed), 1, 0.005);
    if (!fabric.faults.empty()) continue;
    for (const char* part : {"switches", "cables", "optics"})
      EXPECT_EQ(generated["fabric"][part], listed["fabric"][part]);
    EXPECT_LE(listed["fabric"]["radix"], fabric.radix);
  }
}

TEST(FabricLaws, NothingBeatsThePathsLatencyOrACutsCapacity) {
  for (unsigned seed = 100; seed < 160; ++seed) {
    DrawnFabric fabric(seed);
    if (seed % 2 == 1) fabric.add_faults();
    fabric.uplink_latency_us *= 50;
    fabric.core_latency_us *= 50;
    SCOPED_TRACE(fabric.generated("8MiB").dump());
    EXPECT_GE(first_time_us(simulated(fabric.generated("1KiB"))), fabric.uplink_latency_us + fabric.core_latency_us);

    fabric.uplink_latency_us = fabric.core_latency_us = 0;
    // The first block must take in what it lacks: a sum, the others' shards, or in an all-to-all those for each rank.
    const double inside = 1.0 / fabric.blocks;
    const double lacking = fabric.op == "all_reduce"
                               ? 1
                               : (1 - inside) * (fabric.op == "alltoall" ? fabric.nodes_per_leaf * fabric.nics : 1);
    EXPECT_GE(first_time_us(simulated(fabric.generated("8MiB"))), 8 * kMebibyte * lacking / fabric.first_cut());
  }
}

TEST(FabricLaws, ARankThatIsCutOffIsAnError) {
  for (unsigned seed = 200; seed < 240; ++seed) {
    DrawnFabric fabric(seed);
    for (int leaf = 0; leaf < fabric.rails(); ++leaf) {
      for (int uplink = 0; uplink < fabric.uplinks(); ++uplink)
        fabric.faults.push_back({{"kind", "dead-link"}, {"leaf", leaf}, {"uplink", uplink}});
    }
    SCOPED_TRACE(fabric.generated("1KiB").dump());
    EXPECT_THAT(refusal(fabric.generated("1KiB").dump()), HasSubstr("live"));
    EXPECT_THAT(refusal(fabric.listed("1KiB").dump()), HasSubstr("no path"));
  }
}

TEST(FabricLaws, ADragonflyKeepsThemToo) {
  for (const char* routing : {"adaptive", "ecmp", "spray"}) {
    for (const char* aggregation : {"none", "sharp", "switchml"}) {
      const Changes changes{fmt::format("cluster.fabric.routing={}", routing),
                            fmt::format("cluster.aggregation={}", aggregation)};
      const char* const text = R"({"cluster": {"nodes": 16, "node": {"gpus": 1, "nics": 1, "nic_rate": "100Gb/s"},
          "fabric": {"kind": "dragonfly", "nodes_per_leaf": 2, "leaves_per_pod": 4, "core_oversubscription": 32, "core_latency": "1ms"}},
          "collective": {"sizes": ["64MiB"]}})";
      // The sum must cross between the two pods, whose 8 ports' worth of cables are cut to a 32nd.
      EXPECT_GE(time_us(text, changes), 1000 + 64 * kMebibyte / (8.0 / 32 * kLawPortGbps * 1e3 / 8));
    }
  }
}

}  // namespace
}  // namespace gradwire::test
