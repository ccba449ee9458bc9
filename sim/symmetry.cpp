#include "sim/symmetry.h"

#include <bit>
#include <numeric>

#include "sim/hash.h"

namespace gradwire {
namespace {

Partition by_colour(const std::vector<uint64_t>& colours) {
  constexpr uint32_t kEmpty = ~0U;
  Partition partition;
  partition.class_of.reserve(colours.size());
  // Open addressing: the colours are hashes already.
  std::vector<uint32_t> table(std::bit_ceil(2 * colours.size() + 1), kEmpty);
  for (uint32_t vertex = 0; vertex < colours.size(); ++vertex) {
    size_t slot = colours[vertex] & (table.size() - 1);
    while (table[slot] != kEmpty && colours[partition.first[table[slot]]] != colours[vertex]) {
      slot = (slot + 1) & (table.size() - 1);
    }
    if (table[slot] == kEmpty) {
      table[slot] = partition.first.size();
      partition.first.push_back(vertex);
      partition.size.push_back(0);
    }
    partition.class_of.push_back(table[slot]);
    ++partition.size[table[slot]];
  }
  return partition;
}

Partition all_apart(size_t vertices) {
  std::vector<uint32_t> identity(vertices);
  std::iota(identity.begin(), identity.end(), 0);
  return {identity, identity, std::vector<uint32_t>(vertices, 1)};
}

}  // namespace

uint32_t ColouredGraph::add_vertex(uint64_t colour) {
  colours_.push_back(scramble(colour));
  return colours_.size() - 1;
}

Partition ColouredGraph::refine(int most_rounds) const {
  std::vector<uint64_t> colours = colours_;
  std::vector<uint64_t> next(colours.size());
  const auto spread = [&](uint32_t Edge::*giver, uint32_t Edge::*taker) {
    for (size_t vertex = 0; vertex < colours.size(); ++vertex) next[vertex] = scramble(colours[vertex] + 1);
    // A sum of hashes stands for a multiset.
    for (const Edge& edge : edges_) next[edge.*taker] += scramble(colours[edge.*giver] + edge.label);
    colours.swap(next);
  };
  size_t classes = 0;
  for (int round = 0; round < most_rounds; ++round) {
    spread(&Edge::from, &Edge::to);
    spread(&Edge::to, &Edge::from);
    Partition partition = by_colour(colours);
    if (partition.first.size() == classes || partition.first.size() == colours.size()) return partition;
    classes = partition.first.size();
  }
  return all_apart(colours.size());
}

}  // namespace gradwire
