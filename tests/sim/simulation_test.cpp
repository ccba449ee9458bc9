#include "sim/simulation.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <deque>
#include <map>
#include <random>
#include <set>
#include <simgrid/s4u/Comm.hpp>
#include <simgrid/s4u/Engine.hpp>
#include <simgrid/s4u/Host.hpp>
#include <simgrid/s4u/Link.hpp>
#include <simgrid/s4u/NetZone.hpp>

#include "sim/error.h"
#include "sim/redundant_resources.h"
#include "sim/symmetry.h"

namespace gradwire {
namespace {

struct EventLog : Process {
  void wake(uint32_t tag) override {
    order.push_back(tag);
    times[tag] = in_seconds(simulation.now());
  }

  Simulation simulation;
  std::vector<uint32_t> order;
  std::map<uint32_t, double> times;
};

double between(std::mt19937& random, double low, double high) {
  return std::uniform_real_distribution(low, high)(random);
}

Uses some_uses(std::mt19937& random, int resources, double least, double most) {
  std::map<ResourceId, double> chosen;
  for (size_t count = 1 + random() % 3; count > 0; --count) chosen[random() % resources] = between(random, least, most);
  Uses uses;
  for (const auto& [resource, coefficient] : chosen) uses.push_back({resource, coefficient});
  return uses;
}

// No resource is over capacity, and each activity is at its cap or has the highest level on a full resource.
void expect_max_min(const FairShare& shares, const std::vector<double>& capacities,
                    const std::map<ActivityId, Demand>& live) {
  std::vector<double> load(capacities.size());
  std::vector<double> highest(capacities.size());
  for (const auto& [id, demand] : live) {
    for (const Use& use : demand.uses) {
      load[use.resource] += use.coefficient * shares.rate(id);
      highest[use.resource] = std::max(highest[use.resource], shares.rate(id) / demand.weight);
    }
  }
  for (size_t resource = 0; resource < load.size(); ++resource) ASSERT_LE(load[resource], capacities[resource] + 1e-6);
  for (const auto& [id, demand] : live) {
    const double level = shares.rate(id) / demand.weight;
    const bool is_held = std::ranges::any_of(demand.uses, [&](const Use& use) {
      return load[use.resource] > capacities[use.resource] - 1e-6 && level > highest[use.resource] - 1e-6;
    });
    ASSERT_LE(shares.rate(id), demand.cap + 1e-6);
    ASSERT_TRUE(is_held || shares.rate(id) > demand.cap - 1e-6);
  }
}

TEST(FairShare, KeepsTheMaxMinCertificateThroughRandomChanges) {
  constexpr int kResources = 12;
  for (int seed = 0; seed < 40; ++seed) {
    std::mt19937 random(seed);
    FairShare shares(/*keeps_settled_rates=*/seed % 4 != 0);
    std::vector<double> capacities(kResources);
    for (double& capacity : capacities) shares.add_resource(capacity = between(random, 10, 100));
    std::deque<Uses> kept;
    std::map<ActivityId, Demand> live;
    std::map<ActivityId, Demand> idle;
    const auto any_of = [&](auto& all) { return all.extract(std::next(all.begin(), random() % all.size())); };
    for (int change = 0; change < 150; ++change) {
      const size_t kind = random() % 10;
      if (kind < 2 && !idle.empty()) {
        auto again = any_of(idle);
        again.mapped().cap = std::array{between(random, 1, 30), again.mapped().cap}.at(kind);
        shares.start(again.key(), again.mapped().cap);
        live.insert(std::move(again));
      } else if (kind < 5 || live.empty()) {
        const Demand demand{kept.emplace_back(some_uses(random, kResources, 0.2, 3)),
                            kind == 2 ? between(random, 1, 10) : kUnlimited, between(random, 0.5, 4)};
        const ActivityId id = shares.add(demand);
        shares.start(id, demand.cap);
        live[id] = demand;
      } else if (kind < 9) {
        auto ended = any_of(live);
        shares.stop(ended.key());
        kind < 7 ? shares.remove(ended.key()) : void(idle.insert(std::move(ended)));
      } else {
        const ResourceId resource = random() % kResources;
        shares.set_capacity(resource, capacities[resource] = between(random, 10, 100));
      }
      if (random() % 2 == 0) continue;
      shares.solve();
      ASSERT_NO_FATAL_FAILURE(expect_max_min(shares, capacities, live)) << "seed " << seed << ", change " << change;
    }
  }
}

TEST(FairShare, RatesStayTheSameWithoutRedundantResources) {
  std::mt19937 random(11);
  size_t dropped = 0;
  for (int trial = 0; trial < 300; ++trial) {
    std::vector<double> capacities(6);
    for (double& capacity : capacities) capacity = between(random, 1, 4);
    // Each of four owners has two activities, and runs one.
    std::vector<Uses> whole(8);
    for (Uses& uses : whole) uses = some_uses(random, 6, 0.5, 2);
    std::vector<Uses> pruned = whole;
    std::vector<PossibleActivity> possible;
    possible.reserve(whole.size());
    for (int index = 0; index < 8; ++index) possible.push_back({&pruned[index], between(random, 0.2, 2), index / 2});
    drop_redundant_resources(possible, capacities);

    FairShare with;
    FairShare without;
    for (const double capacity : capacities) with.add_resource(capacity), without.add_resource(capacity);
    for (size_t owner = 0; owner < 4; ++owner) {
      const size_t index = 2 * owner + random() % 2;
      with.start(with.add({whole[index]}), possible[index].cap);
      without.start(without.add({pruned[index]}), possible[index].cap);
      dropped += whole[index].size() - pruned[index].size();
    }
    with.solve();
    without.solve();
    for (ActivityId id = 0; id < 4; ++id) ASSERT_NEAR(without.rate(id), with.rate(id), 1e-8) << "trial " << trial;
  }
  EXPECT_GT(dropped, 300);
}

TEST(EventQueue, GivesTheOrderOfAStableSort) {
  std::mt19937_64 random(12);
  EventQueue<int> queue;
  std::multimap<Duration, int> sorted;
  for (int item = 0; item < 20000 || !sorted.empty(); ++item) {
    if (item < 20000 && (sorted.empty() || random() % 5 < 3)) {
      // Delays of every magnitude, many of them equal.
      const Duration time = queue.present() + Duration(static_cast<int64_t>(random() % 4 << random() % 48));
      queue.push(time, item);
      sorted.emplace(time, item);
      continue;
    }
    if (!queue.has_due()) queue.advance();
    ASSERT_EQ(queue.pop_due(), sorted.begin()->second);
    ASSERT_EQ(queue.present(), sorted.begin()->first);
    sorted.erase(sorted.begin());
  }
  EXPECT_FALSE(queue.has_due() || queue.has_later());
}

TEST(Simulation, FlowsEndWhenTheyDoInSimGrid) {
  namespace s4u = simgrid::s4u;
  constexpr int kLinks = 40;
  constexpr uint32_t kFlows = 200;
  s4u::Engine engine("test");
  xbt_log_control_set("root.threshold:error");
  // Plain max-min sharing, with none of its corrections for TCP.
  for (const char* setting : {"network/model:CM02", "network/crosstraffic:0", "network/TCP-gamma:0"})
    s4u::Engine::set_config(setting);
  s4u::NetZone* zone = s4u::create_full_zone("zone");

  std::mt19937 random(1);
  EventLog ours;
  std::vector<s4u::Link*> links;
  for (int link = 0; link < kLinks; ++link) {
    const double capacity = between(random, 1e6, 1e7);
    ours.simulation.add_resource(capacity);
    links.push_back(zone->create_link(std::to_string(link), capacity)->seal());
  }
  std::deque<Uses> routes;
  std::vector<s4u::Host*> hosts;
  for (uint32_t host = 0; host <= kFlows; ++host) hosts.push_back(zone->create_host(std::to_string(host), 1)->seal());
  for (uint32_t flow = 0; flow < kFlows; ++flow) {
    std::vector<s4u::LinkInRoute> route;
    for (const Use& use : routes.emplace_back(some_uses(random, kLinks, 1, 1))) route.emplace_back(links[use.resource]);
    zone->add_route(hosts[flow]->get_netpoint(), hosts[kFlows]->get_netpoint(), nullptr, nullptr, route, false);
  }
  zone->seal();

  std::vector<s4u::CommPtr> theirs;
  for (uint32_t flow = 0; flow < kFlows; ++flow) {
    const double bytes = std::floor(between(random, 1e6, 1e7));
    ours.simulation.start(bytes, {routes[flow]}, {&ours, flow});
    theirs.push_back(s4u::Comm::sendto_async(hosts[flow], hosts[kFlows], static_cast<uint64_t>(bytes)));
  }
  ours.simulation.run();
  engine.run();
  for (uint32_t flow = 0; flow < kFlows; ++flow)
    EXPECT_NEAR(ours.times.at(flow) / theirs[flow]->get_finish_time(), 1, 1e-5) << "flow " << flow;
}

TEST(Simulation, AnActivitySpeedsUpWhenItsRivalEnds) {
  EventLog log;
  const Uses link{{log.simulation.add_resource(10)}};
  log.simulation.start(10, {link}, {&log, 0});
  log.simulation.start(30, {link}, {&log, 1});
  log.simulation.run();
  EXPECT_DOUBLE_EQ(log.times[0], 10.0 / 5);
  EXPECT_DOUBLE_EQ(log.times[1], (10.0 + 30) / 10);
}

TEST(Simulation, EventsOfOneInstantRunInTheOrderMade) {
  EventLog log;
  for (uint32_t tag = 0; tag < 6; ++tag) log.simulation.after(microseconds(tag % 2 == 0 ? 2 : 1), {&log, tag});
  log.simulation.run();
  EXPECT_THAT(log.order, testing::ElementsAre(1, 3, 5, 0, 2, 4));
}

TEST(Units, ATimeBeyondTheClockIsRefusedAndNotWrapped) {
  EXPECT_THROW(gibibytes(1024) / Rate(1), InputError);
  EXPECT_THROW(seconds(std::nan("")), InputError);
}

TEST(Symmetry, OneOddVertexSplitsACycleByDistance) {
  constexpr uint32_t kVertices = 10;
  for (const bool has_odd_one : {false, true}) {
    ColouredGraph graph;
    for (uint32_t vertex = 0; vertex < kVertices; ++vertex) {
      graph.add_vertex(has_odd_one && vertex == 0 ? 1 : 0);
      graph.add_edge(vertex, (vertex + 1) % kVertices, 0);
      graph.add_edge((vertex + 1) % kVertices, vertex, 0);
    }
    EXPECT_EQ(graph.refine().first.size(), has_odd_one ? kVertices / 2 + 1 : 1);
  }
}

// Long cycles with a few odd vertices and chords split slowly, which is where Hopcroft's method takes over.
TEST(Symmetry, GivesTheClassesOfComparingEveryNeighbourhood) {
  std::mt19937 random(6);
  for (int trial = 0; trial < 40; ++trial) {
    const uint32_t period = 20 + random() % 60;
    const uint32_t vertices = period * (1 + random() % 4);
    std::vector<uint32_t> classes(vertices);
    std::vector<std::array<uint32_t, 3>> edges;
    const uint32_t chord = random() % period;
    for (uint32_t vertex = 0; vertex < vertices; ++vertex) {
      classes[vertex] = vertex % period == 0 ? 1 : 0;
      edges.push_back({vertex, (vertex + 1) % vertices, 0});
      if (trial % 2 == 0) edges.push_back({(vertex + 1) % vertices, vertex, 0});
      if (trial % 3 == 0 && vertex % period == 1) edges.push_back({vertex, (vertex + chord) % vertices, 1});
    }
    ColouredGraph graph;
    for (const uint32_t colour : classes) graph.add_vertex(colour);
    for (const auto& [from, to, label] : edges) graph.add_edge(from, to, label);

    for (std::vector<uint32_t> before; before != classes;) {
      before = classes;
      std::vector<std::multiset<std::pair<uint32_t, uint32_t>>> sights(vertices);
      for (const auto& [from, to, label] : edges) {
        sights[from].emplace(2 * label, before[to]);
        sights[to].emplace(2 * label + 1, before[from]);
      }
      std::map<std::pair<uint32_t, decltype(sights)::value_type>, uint32_t> numbers;
      for (uint32_t vertex = 0; vertex < vertices; ++vertex)
        classes[vertex] = numbers.try_emplace({before[vertex], sights[vertex]}, numbers.size()).first->second;
    }
    EXPECT_EQ(graph.refine().class_of, classes) << trial;
  }
}

}  // namespace
}  // namespace gradwire
