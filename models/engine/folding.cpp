#include "models/engine/folding.h"

#include <algorithm>
#include <array>
#include <map>
#include <numeric>

#include "sim/folding.h"
#include "sim/redundant_resources.h"
#include "topologies/cluster.h"

namespace gradwire {
namespace {

constexpr std::array kLegs{&Wiring::Connection::store, &Wiring::Connection::wire, &Wiring::Connection::load};

// Only the first rule of drop_redundant_resources, on the flat arrays: a wiring may have millions of legs.
Wiring without_slack_links(const Wiring& wiring) {
  Wiring pruned{wiring.workers, wiring.connections, wiring.primitives, wiring.ends, wiring.timings};
  pruned.depth = wiring.depth;
  pruned.is_ring = wiring.is_ring;
  std::vector<double> most_load(wiring.capacities.size());
  for (Wiring::Connection& connection : pruned.connections) {
    connection.store.cap = std::min(connection.store.cap, wiring.workers[connection.sender].rate);
    connection.load.cap = std::min(connection.load.cap, wiring.workers[connection.receiver].rate);
    for (const auto member : kLegs) {
      Wiring::Leg& leg = connection.*member;
      for (const Use& use : wiring.uses_of(leg)) {
        leg.cap = std::min(leg.cap, Rate(wiring.capacities[use.resource] / use.coefficient));
      }
      for (const Use& use : wiring.uses_of(leg)) most_load[use.resource] += use.coefficient * leg.cap.count();
    }
  }
  constexpr ResourceId kSlack = ~0U;
  std::vector<ResourceId> numbers(wiring.capacities.size(), kSlack);
  for (size_t link = 0; link < numbers.size(); ++link) {
    if (is_slack(most_load[link], wiring.capacities[link])) continue;
    numbers[link] = pruned.capacities.size();
    pruned.capacities.push_back(wiring.capacities[link]);
  }
  pruned.uses.reserve(wiring.uses.size());
  Uses kept;
  for (Wiring::Connection& connection : pruned.connections) {
    for (const auto member : kLegs) {
      kept.clear();
      for (const Use& use : wiring.uses_of(connection.*member)) {
        if (numbers[use.resource] != kSlack) kept.push_back({numbers[use.resource], use.coefficient});
      }
      connection.*member = pruned.add_leg(kept, (connection.*member).cap);
    }
  }
  return pruned;
}

auto link_vertices(const Wiring& wiring) {
  const uint32_t first = wiring.connections.size();
  return ResourceVertices{first, [first](ResourceId link) { return first + link; }};
}

// Its vertices are the connections, then the links, then the workers. Connections with unequal `tags` stay apart.
ColouredGraph graph_of(const Wiring& wiring, std::span<const uint32_t> tags = {}) {
  ColouredGraph graph;
  const uint32_t first_link = wiring.connections.size();
  graph.reserve_edges(wiring.uses.size() + 2 * wiring.connections.size());
  for (ConnectionId id = 0; id < first_link; ++id) {
    const Wiring::Connection& connection = wiring.connections[id];
    const uint32_t vertex = graph.add_vertex(
        hash_of(connection.timing->hash + (tags.empty() ? 0 : tags[id]), connection.window,
                rounded_for_colour(connection.store.cap.count()), rounded_for_colour(connection.wire.cap.count()),
                rounded_for_colour(connection.load.cap.count())));
    for (size_t leg = 0; leg < kLegs.size(); ++leg)
      link_vertices(wiring).add_edges(graph, vertex, wiring.uses_of(connection.*kLegs[leg]), leg);
  }
  for (const double capacity : wiring.capacities) graph.add_vertex(hash_of(capacity));
  // One edge stands for all the primitives in which a worker sends on a connection, and one for those that receive.
  std::vector<uint64_t> sending(first_link);
  std::vector<uint64_t> receiving(first_link);
  const uint32_t first_worker = first_link + wiring.capacities.size();
  for (const Wiring::Worker& worker : wiring.workers) {
    graph.add_vertex(
        hash_of(worker.rate.count(), worker.overhead.count(), worker.pace.rate.count(), worker.pace.overhead.count()));
    int position = 0;
    for (const Wiring::Primitive& primitive : wiring.primitives_of(worker)) {
      const uint64_t label = hash_of(position++, primitive.repeats, primitive.scale);
      for (const ConnectionId id : wiring.at(primitive.inputs)) receiving[id] += scramble(label);
      for (const ConnectionId id : wiring.at(primitive.outputs)) sending[id] += label;
    }
  }
  for (ConnectionId id = 0; id < first_link; ++id) {
    graph.add_edge(id, first_worker + wiring.connections[id].sender, sending[id]);
    graph.add_edge(id, first_worker + wiring.connections[id].receiver, receiving[id]);
  }
  return graph;
}

Wiring quotient(const Wiring& wiring, const Partition& classes) {
  Wiring small{.timings = wiring.timings, .depth = wiring.depth, .is_ring = wiring.is_ring};
  const uint32_t first_link = wiring.connections.size();
  const uint32_t first_worker = first_link + wiring.capacities.size();
  Uses uses;
  for (ConnectionId id = 0; id < first_link; ++id) {
    if (!classes.is_first(id)) continue;
    Wiring::Connection& connection = small.connections.emplace_back(wiring.connections[id]);
    connection.chunks = 0;
    for (const auto member : kLegs) {
      uses.clear();
      link_vertices(wiring).fold_uses(classes, id, wiring.uses_of(connection.*member), uses);
      connection.*member = small.add_leg(uses, (connection.*member).cap);
    }
  }
  for (uint32_t link = first_link; link < first_worker; ++link) {
    if (classes.is_first(link)) small.capacities.push_back(wiring.capacities[link - first_link]);
  }
  const auto distinct_classes = [&](Extent ends) {
    std::vector<ConnectionId> ids;
    for (const ConnectionId id : wiring.at(ends)) {
      if (std::ranges::find(ids, classes.class_of[id]) == ids.end()) ids.push_back(classes.class_of[id]);
    }
    return ids;
  };
  for (uint32_t index = 0; index < wiring.workers.size(); ++index) {
    if (!classes.is_first(first_worker + index)) continue;
    const Wiring::Worker& worker = wiring.workers[index];
    small.add_worker(worker.rate, worker.overhead, worker.pace);
    for (const Wiring::Primitive& primitive : wiring.primitives_of(worker)) {
      small.add_primitive(distinct_classes(primitive.inputs), distinct_classes(primitive.outputs), primitive.repeats,
                          primitive.scale);
    }
  }
  return small;
}

// By connection: the first of its part.
std::vector<ConnectionId> parts_of(const Wiring& wiring, const Cluster& cluster) {
  std::vector<ConnectionId> parts(wiring.connections.size());
  std::iota(parts.begin(), parts.end(), 0);
  const auto first_of = [&](ConnectionId id) {
    while (parts[id] != id) id = parts[id] = parts[parts[id]];
    return id;
  };
  constexpr ConnectionId kUnused = ~0U;
  std::vector<ConnectionId> users(wiring.links.size(), kUnused);
  for (ConnectionId id = 0; id < parts.size(); ++id) {
    for (const Use& use : wiring.uses_of(wiring.connections[id].wire)) {
      if (cluster.kind(wiring.links[use.resource]) < LinkKind::kNic) continue;
      if (users[use.resource] == kUnused) users[use.resource] = id;
      const ConnectionId own = first_of(id);
      const ConnectionId other = first_of(users[use.resource]);
      parts[std::max(own, other)] = std::min(own, other);
    }
  }
  for (ConnectionId id = 0; id < parts.size(); ++id) parts[id] = first_of(id);
  return parts;
}

}  // namespace

// Each wire is tagged with its place in its part, so no class holds two of one part. Parts that have a class in common
// then have all in common, and the first of them gives every class its way through the fabric.
AlikeParts one_of_alike_parts(const Wiring& wiring, const Cluster& cluster) {
  const std::vector<ConnectionId> parts = parts_of(wiring, cluster);
  std::vector<uint32_t> sizes(parts.size());
  std::vector<uint32_t> places;
  places.reserve(parts.size());
  for (const ConnectionId part : parts) places.push_back(sizes[part]++);
  const Partition classes = graph_of(wiring, places).refine();

  AlikeParts kept{quotient(wiring, classes)};
  for (uint32_t link = 0; link < wiring.links.size(); ++link) {
    if (classes.is_first(parts.size() + link)) kept.wiring.links.push_back(wiring.links[link]);
  }
  std::map<uint32_t, std::pair<ConnectionId, const Crossing*>> chosen;  // By class: a part, and its wire.
  const Crossing* crossing = wiring.crossings.data();
  for (ConnectionId id = 0; id < parts.size(); ++id) {
    if (!wiring.connections[id].timing->has_wire) continue;
    const std::pair own(parts[id], crossing++);
    auto& best = chosen.try_emplace(classes.class_of[id], own).first->second;
    best = std::min(best, own);
  }
  for (const auto& [number, wire] : chosen) {
    kept.wiring.crossings.push_back(*wire.second);
    kept.copies.push_back(static_cast<int>(classes.size[number]));
  }
  return kept;
}

Wiring folded(const Wiring& wiring) {
  const Wiring pruned = without_slack_links(wiring);
  return quotient(pruned, graph_of(pruned).refine());
}

}  // namespace gradwire
