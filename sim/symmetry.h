#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "sim/hash.h"

namespace gradwire {

// Classes of vertices that are provably alike, numbered in the order of their first members.
struct Partition {
  std::vector<uint32_t> class_of;
  std::vector<uint32_t> first;  // By class: its first member, which stands for all.
  std::vector<uint32_t> size;

  bool is_first(uint32_t vertex) const { return first[class_of[vertex]] == vertex; }
  // Its class, counted from that of `start`, the first vertex of its kind.
  uint32_t number_from(uint32_t start, uint32_t vertex) const { return class_of[vertex] - class_of[start]; }
  // When every member of one class puts a load on members of another, each of those bears this multiple of it.
  double members_per(uint32_t vertex, uint32_t other) const {
    return 1.0 * size[class_of[vertex]] / size[class_of[other]];
  }
};

// Colour refinement (Grohe et al., arXiv 1307.5697): splits classes until all members of each have the same colour
// and see the same multiset of edge labels and neighbouring classes. Such members behave alike in a deterministic
// simulation with max-min sharing, so one can be simulated for all.
class ColouredGraph {
 public:
  uint32_t add_vertex(uint64_t colour);
  void reserve_edges(size_t edges) { edges_.reserve(edges); }
  void add_edge(uint32_t from, uint32_t to, uint64_t label) { edges_.push_back({from, to, hash_of(label)}); }

  // The fewest such classes.
  Partition refine() const;
  // A class for each vertex, which folds nothing.
  Partition all_apart() const;

 private:
  class Refiner;
  struct Edge {
    uint32_t from;
    uint32_t to;
    uint64_t label;  // Hashed.

    // It looks different from each end. An odd factor loses nothing of what it multiplies.
    uint64_t label_from(bool is_near_end) const { return (is_near_end ? label : std::rotl(label, 32)) | 1; }
  };

  void sweep(std::vector<uint64_t>& colours, std::vector<uint64_t>& sights) const;

  std::vector<uint64_t> colours_;
  std::vector<Edge> edges_;
};

// A number as part of a colour. Sums that differ only in their rounding count as equal.
inline double rounded_for_colour(double value) { return static_cast<float>(value); }

}  // namespace gradwire
