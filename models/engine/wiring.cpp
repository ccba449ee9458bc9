#include "models/engine/wiring.h"

#include "sim/hash.h"
#include "topologies/cluster.h"

namespace gradwire {
namespace {

template <class Item>
Extent append(std::vector<Item>& array, std::span<const Item> items) {
  const Extent extent{static_cast<uint32_t>(array.size()), static_cast<uint32_t>(items.size())};
  for (const Item& item : items) array.push_back(item);
  return extent;
}

// A cheaper hash than hash_of, for the millions of words in a large job's wirings.
class Digest {
 public:
  template <class... Values>
  void add(Values... values) {
    (absorb(values), ...);
  }
  uint64_t value() const { return scramble(state_); }

 private:
  void absorb(double value) { absorb(std::bit_cast<uint64_t>(value)); }
  void absorb(std::integral auto word) {
    state_ = (state_ ^ static_cast<uint64_t>(word)) * 0x9e3779b97f4a7c15;
    state_ ^= state_ >> 29;
  }

  uint64_t state_ = 1;
};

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
  for (const Primitive& primitive : primitives)
    digest.add(primitive.inputs.count, primitive.outputs.count, primitive.repeats, primitive.scale);
  for (const Connection& connection : connections) {
    for (const Leg* leg : {&connection.store, &connection.wire, &connection.load}) {
      digest.add(uint64_t{leg->uses.first} << 32 | leg->uses.count, leg->cap.count());
    }
    digest.add(connection.timing.signature(), connection.window);
  }
  for (const ConnectionId end : ends) digest.add(end);
  for (const Use& use : uses) digest.add(use.resource, use.coefficient);
  for (const double capacity : capacities) digest.add(capacity);
  digest.add(depth, is_ring);
  return digest.value();
}

void WiringBuilder::reserve(size_t connections) {
  wiring.connections.reserve(connections);
  wiring.workers.reserve(connections);
  wiring.primitives.reserve(3 * connections);
  wiring.uses.reserve(8 * connections);
}

Wiring::Leg WiringBuilder::add(const Leg& of_path) {
  const Wiring::Leg leg = wiring.add_leg(of_path.uses, of_path.cap);
  for (Use& use : std::span(wiring.uses).subspan(leg.uses.first)) {
    const auto [entry, is_new] = local_numbers_.try_emplace(use.resource, wiring.links.size());
    if (is_new) {
      wiring.links.push_back(use.resource);
      wiring.capacities.push_back(cluster_.capacity(use.resource).count());
    }
    use.resource = entry->second;
  }
  return leg;
}

ConnectionId WiringBuilder::connect(const Path& path, int window) {
  wiring.connections.push_back({add(path.store), add(path.wire), add(path.load), path.timing, window});
  if (path.timing.has_wire) wiring.crossings.push_back(path.crossing);
  return wiring.connections.size() - 1;
}

ConnectionId WiringBuilder::duplicate(ConnectionId connection) {
  wiring.connections.push_back(wiring.connections[connection]);
  wiring.connections.back().chunks = 0;
  return wiring.connections.size() - 1;
}

}  // namespace gradwire
