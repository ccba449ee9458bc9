#pragma once

#include <span>

#include "sim/hash.h"
#include "sim/resource.h"
#include "sim/symmetry.h"

// Folding shrinks any system in which users put loads on resources: a collective's connections, or a job's groups.
// Users and resources become vertices of a graph, and of each class that ColouredGraph::refine finds, one is kept.
//
// Let a class of U users load a class of R resources. All users move at one rate x, so if the one that is kept has
// coefficients c on members of that class, the class bears U x sum(c) in all, and each member an R-th of that. The kept
// resource therefore sees its true load if each coefficient becomes c U / R, and max-min rates do not change.
namespace gradwire {

// Where a system's resources are in its graph. They are consecutive, and `vertex_of` is negative for one left out.
template <class VertexOf>
struct ResourceVertices {
  uint32_t first;
  VertexOf vertex_of;

  // `purpose` tells apart the several loads of one user, in the bits that rounding leaves free.
  void add_edges(ColouredGraph& graph, uint32_t user, std::span<const Use> uses, size_t purpose) const {
    for (const Use& use : uses) {
      if (const int64_t vertex = vertex_of(use.resource); vertex >= 0)
        graph.add_edge(user, vertex, std::bit_cast<uint64_t>(rounded_for_colour(use.coefficient)) + purpose);
    }
  }

  // Appends the loads that `user` and its like put on the resources that are kept, which are numbered from zero.
  void fold_uses(const Partition& classes, uint32_t user, std::span<const Use> uses, Uses& folded) const {
    for (const Use& use : uses) {
      if (const int64_t vertex = vertex_of(use.resource); vertex >= 0)
        folded.push_back({classes.number_from(first, vertex), use.coefficient * classes.members_per(user, vertex)});
    }
  }
};

template <class VertexOf>
ResourceVertices(uint32_t, VertexOf) -> ResourceVertices<VertexOf>;

}  // namespace gradwire
