#include "models/engine/wiring.h"

#include <ranges>
#include "sim/digest.h"
#include "topologies/cluster.h"

namespace gradwire {
namespace {

template <class Item>
Extent append(std::vector<Item>& array, std::span<const Item> items) {
  const Extent extent{static_cast<uint32_t>(array.size()), static_cast<uint32_t>(items.size())};
  for (const Item& item : items) array.push_back(item);
  return extent;
}

}  // namespace

Wiring::Leg Wiring::add_leg(std::span<const Use> leg_uses, Rate cap) { return {append(uses, leg_uses), cap}; }

void Wiring::add_worker(Rate rate, Duration overhead, Pace pace) {
  workers.push_back({rate, overhead, pace, {static_cast<uint32_t>(primitives.size()), 0}});
}

void Wiring::add_primitive(std::span<const ConnectionId> inputs, std::span<const ConnectionId> outputs, int repeats,
                           double scale) {
  const uint32_t worker = workers.size() - 1;
  primitives.push_back({append(ends, inputs), append(ends, outputs), repeats, scale});
  ++workers.back().primitives.count;
  for (const ConnectionId id : inputs) connections[id].receiver = worker;
  for (const ConnectionId id : outputs) {
    connections[id].sender = worker;
    connections[id].scale = scale;
    connections[id].chunks += repeats;
  }
}

std::vector<double> Wiring::loads() const {
  std::vector<double> loads(capacities.size());
  for (const Connection& connection : connections) {
    for (const Leg* leg : {&connection.store, &connection.wire, &connection.load}) {
      for (const Use& use : uses_of(*leg))
        loads[use.resource] += use.coefficient * connection.scale * connection.chunks;
    }
  }
  return loads;
}

uint64_t Wiring::signature() const {
  Digest digest;
  for (const Worker& worker : workers)
    digest.add(worker.rate.count(), worker.overhead.count(), worker.pace.rate.count(), worker.pace.overhead.count(),
               worker.primitives.count);
  for (const Primitive& primitive : primitives) {
    digest.add_pair(primitive.inputs.count, primitive.outputs.count);
    digest.add(primitive.repeats, primitive.scale);
  }
  for (const Connection& connection : connections) {
    for (const Leg* leg : {&connection.store, &connection.wire, &connection.load}) {
      digest.add_pair(leg->uses.first, leg->uses.count);
      digest.add(leg->cap.count());
    }
    digest.add(connection.timing->hash + connection.window);
  }
  for (const ConnectionId end : ends) digest.add(end);
  for (const Use& use : uses) digest.add(use.resource, use.coefficient);
  for (const double capacity : capacities) digest.add(capacity);
  digest.add(depth, is_ring);
  return digest.value();
}

WiringBuilder::WiringBuilder(const Cluster& cluster, std::vector<ResourceId>& local_numbers)
    : cluster_(cluster), local_numbers_(local_numbers) {
  local_numbers_.resize(cluster.link_count());
  wiring.timings = timings_;
}

const SharedTiming* WiringBuilder::shared(const PathTiming& timing) {
  // Where every connection has sockets of its own, a longer search would find nothing.
  constexpr size_t kMostCompared = 16;
  for (const SharedTiming& known : *timings_ | std::views::reverse | std::views::take(kMostCompared)) {
    if (known == timing) return &known;
  }
  return &timings_->emplace_back(SharedTiming{timing, timing.signature()});
}

void WiringBuilder::reserve(size_t connections) {
  wiring.connections.reserve(connections);
  wiring.workers.reserve(connections);
  wiring.primitives.reserve(3 * connections);
  wiring.ends.reserve(4 * connections);
  wiring.uses.reserve(8 * connections);
}

Wiring::Leg WiringBuilder::add(const Leg& of_path) {
  const Wiring::Leg leg = wiring.add_leg(of_path.uses, of_path.cap);
  for (Use& use : std::span(wiring.uses).subspan(leg.uses.first)) {
    ResourceId& number = local_numbers_[use.resource];
    if (number >= wiring.links.size() || wiring.links[number] != use.resource) {
      number = wiring.links.size();
      wiring.links.push_back(use.resource);
      wiring.capacities.push_back(cluster_.capacity(use.resource).count());
    }
    use.resource = number;
  }
  return leg;
}

ConnectionId WiringBuilder::connect(const Path& path, const PathTiming& timing, int window) {
  wiring.connections.push_back({add(path.store), add(path.wire), add(path.load), shared(timing), window});
  if (timing.has_wire) wiring.crossings.push_back(path.crossing);
  return wiring.connections.size() - 1;
}

ConnectionId WiringBuilder::duplicate(ConnectionId connection) {
  wiring.connections.push_back(wiring.connections[connection]);
  wiring.connections.back().chunks = 0;
  return wiring.connections.size() - 1;
}

}  // namespace gradwire
