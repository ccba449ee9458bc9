#include "sim/symmetry.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <span>
#include <utility>

#include "sim/hash.h"

namespace gradwire {
namespace {

// Equal values share a class.
template <class Value>
Partition classes_of(const std::vector<Value>& values) {
  constexpr uint32_t kEmpty = ~0U;
  struct Slot {
    Value value;
    uint32_t number = kEmpty;
  };
  // Open addressing: the values are hashes already, or small numbers. Few classes keep the table in the cache.
  std::vector<Slot> table(std::bit_ceil(values.size() / 4 + 8));
  const auto slot_of = [&table](Value value) -> Slot& {
    size_t slot = value & (table.size() - 1);
    while (table[slot].number != kEmpty && table[slot].value != value) slot = (slot + 1) & (table.size() - 1);
    return table[slot];
  };
  Partition partition{.class_of = std::vector<uint32_t>(values.size())};
  for (uint32_t vertex = 0; vertex < values.size(); ++vertex) {
    Slot& slot = slot_of(values[vertex]);
    if (slot.number == kEmpty) {
      slot = {values[vertex], static_cast<uint32_t>(partition.first.size())};
      partition.first.push_back(vertex);
      partition.size.push_back(0);
    }
    ++partition.size[partition.class_of[vertex] = slot.number];
    if (3 * partition.first.size() < table.size()) continue;
    table.assign(4 * table.size(), {});
    for (const uint32_t first : partition.first) slot_of(values[first]) = {values[first], partition.class_of[first]};
  }
  return partition;
}

// The classes of `finer` that are not the largest part of one of `coarser`.
std::vector<uint32_t> lesser_parts(const Partition& coarser, const Partition& finer) {
  constexpr uint32_t kNoPart = ~0U;
  std::vector<uint32_t> largest(coarser.size.size(), kNoPart);
  std::vector<uint32_t> lesser;
  for (uint32_t part = 0; part < finer.size.size(); ++part) {
    uint32_t& rival = largest[coarser.class_of[finer.first[part]]];
    const uint32_t loser = rival == kNoPart || finer.size[part] > finer.size[rival] ? std::exchange(rival, part) : part;
    if (loser != kNoPart) lesser.push_back(loser);
  }
  return lesser;
}

}  // namespace

// Hopcroft's method. Each cell in turn splits the others by what their members see of it. When a cell splits, its
// largest part need not take another turn, since what a vertex sees of that follows from the rest. So a vertex takes
// part in at most log n turns.
class ColouredGraph::Refiner {
 public:
  // Only the classes in `turns` may split others.
  Refiner(const ColouredGraph& graph, Partition classes, std::vector<uint32_t> turns)
      : edges_(graph.edges_), turns_(std::move(turns)), seen_(graph.colours_.size()) {
    list_ends();
    lay_out(std::move(classes));
  }

  Partition run() {
    while (!turns_.empty()) {
      const Cell splitter = cells_[turns_.back()];
      turns_.pop_back();
      show(splitter);
      for (const uint32_t vertex : onlookers_) set_aside(vertex);
      for (const uint32_t cell : disturbed_) split(cell);
      for (const uint32_t vertex : onlookers_) seen_[vertex] = 0;
      onlookers_.clear();
      disturbed_.clear();
    }
    return classes_of(cell_of_);
  }

 private:
  // A range of `order_`. Those of its members that see the splitter are moved to its end.
  struct Cell {
    uint32_t begin;
    uint32_t end;
    uint32_t onlookers = 0;

    uint32_t size() const { return end - begin; }
  };

  void list_ends() {
    first_end_.resize(seen_.size() + 2);
    for (const Edge& edge : edges_) ++first_end_[edge.from + 2], ++first_end_[edge.to + 2];
    std::partial_sum(first_end_.begin(), first_end_.end(), first_end_.begin());
    ends_.resize(2 * edges_.size());
    for (uint32_t edge = 0; edge < edges_.size(); ++edge) {
      ends_[first_end_[edges_[edge].from + 1]++] = 2 * edge;
      ends_[first_end_[edges_[edge].to + 1]++] = 2 * edge + 1;
    }
  }

  void lay_out(Partition colours) {
    uint32_t begin = 0;
    for (const uint32_t size : colours.size) {
      cells_.push_back({begin, begin});
      begin += size;
    }
    cell_of_ = std::move(colours.class_of);
    order_.resize(cell_of_.size());
    place_.resize(cell_of_.size());
    for (uint32_t vertex = 0; vertex < cell_of_.size(); ++vertex) put(vertex, cells_[cell_of_[vertex]].end++);
  }

  void put(uint32_t vertex, uint32_t place) {
    order_[place] = vertex;
    place_[vertex] = place;
  }

  // A sum of hashes stands for a multiset of labels and directions.
  void show(const Cell& splitter) {
    for (uint32_t place = splitter.begin; place < splitter.end; ++place) {
      const uint32_t vertex = order_[place];
      for (uint32_t end = first_end_[vertex]; end < first_end_[vertex + 1]; ++end) {
        const Edge& edge = edges_[ends_[end] / 2];
        const uint32_t other = edge.from ^ edge.to ^ vertex;
        if (seen_[other] == 0) onlookers_.push_back(other);
        seen_[other] += edge.label_from(ends_[end] % 2 == 0);
      }
    }
  }

  void set_aside(uint32_t vertex) {
    Cell& cell = cells_[cell_of_[vertex]];
    if (cell.size() == 1) return;
    if (cell.onlookers++ == 0) disturbed_.push_back(cell_of_[vertex]);
    put(order_[cell.end - cell.onlookers], place_[vertex]);
    put(vertex, cell.end - cell.onlookers);
  }

  void split(uint32_t number) {
    const Cell cell = cells_[number];
    const uint32_t first = cell.end - cell.onlookers;
    const auto sight = [&](uint32_t vertex) { return seen_[vertex]; };
    const auto onlookers = std::span(order_).subspan(first, cell.onlookers);
    if (!std::ranges::is_sorted(onlookers, {}, sight)) {
      std::ranges::sort(onlookers, {}, sight);
      for (uint32_t place = first; place < cell.end; ++place) place_[order_[place]] = place;
    }
    Cell largest{cell.begin, first};
    for (Cell part{first, first}; part.end < cell.end; part.begin = part.end) {
      while (part.end < cell.end && sight(order_[part.end]) == sight(order_[part.begin])) ++part.end;
      add_cell(part.size() > largest.size() ? std::exchange(largest, part) : part);
    }
    cells_[number] = largest;
  }

  void add_cell(const Cell& cell) {
    if (cell.size() == 0) return;
    for (uint32_t place = cell.begin; place < cell.end; ++place) cell_of_[order_[place]] = cells_.size();
    turns_.push_back(cells_.size());
    cells_.push_back(cell);
  }

  const std::vector<Edge>& edges_;
  std::vector<uint32_t> ends_;       // Twice an edge's number, plus one at its far end; vertex by vertex.
  std::vector<uint32_t> first_end_;  // By vertex.
  std::vector<uint32_t> order_;
  std::vector<uint32_t> place_;
  std::vector<uint32_t> cell_of_;
  std::vector<Cell> cells_;
  std::vector<uint32_t> turns_;
  std::vector<uint64_t> seen_;  // By vertex: what it sees of the splitter.
  std::vector<uint32_t> onlookers_;
  std::vector<uint32_t> disturbed_;
};

uint32_t ColouredGraph::add_vertex(uint64_t colour) {
  colours_.push_back(hash_of(colour));
  return colours_.size() - 1;
}

// Each colour becomes a hash of itself and of all that its vertex sees. A sum of hashes stands for a multiset.
void ColouredGraph::sweep(std::vector<uint64_t>& colours, std::vector<uint64_t>& sights) const {
  sights = colours;
  for (const Edge& edge : edges_) {
    sights[edge.from] += colours[edge.to] * edge.label_from(false);
    sights[edge.to] += colours[edge.from] * edge.label_from(true);
  }
  std::ranges::transform(sights, colours.begin(), scramble);
}

// A sweep of all edges is many times as fast for each as Hopcroft's method, so that takes over only once few vertices
// change class, as when a lone fault splits a long ring one neighbour at a time.
Partition ColouredGraph::refine() const {
  constexpr size_t kGainOfSweep = 16;
  constexpr size_t kSweepsBetweenCounts = 3;  // Finding the classes takes longer than a sweep.
  std::vector<uint64_t> colours = colours_;
  std::vector<uint64_t> sights;
  sweep(colours, sights);
  for (Partition classes = classes_of(colours);;) {
    for (size_t count = 0; count < kSweepsBetweenCounts; ++count) sweep(colours, sights);
    Partition finer = classes_of(colours);
    if (finer.size.size() == classes.size.size() || finer.size.size() == colours.size()) return finer;
    std::vector<uint32_t> turns = lesser_parts(classes, finer);
    size_t moved = 0;
    for (const uint32_t part : turns) moved += finer.size[part];
    if (kGainOfSweep * moved < kSweepsBetweenCounts * colours.size())
      return Refiner(*this, std::move(finer), std::move(turns)).run();
    classes = std::move(finer);
  }
}

Partition ColouredGraph::all_apart() const {
  std::vector<uint32_t> identity(colours_.size());
  std::iota(identity.begin(), identity.end(), 0);
  return {identity, identity, std::vector<uint32_t>(colours_.size(), 1)};
}

}  // namespace gradwire
