#pragma once

#include <cstdint>
#include <functional>
#include <vector>

namespace gradwire {

// Layers for each chunk. Those that must get fewer are the last, which has the output head, and then the first ones,
// which hold the most activations.
std::vector<int> even_layers(int layers, int chunks, bool embeddings_count_as_layers);

// Spreads each stage's layers over its `vpp` chunks.
std::vector<int> layers_by_chunk(const std::vector<int>& layers_per_stage, int vpp);

struct Load {
  double seconds = 0;
  bool fits = true;
};

// Shares out `total` units, at least `least` each, so that the slowest taker finishes as early as it can with every
// share fitting. If they cannot all fit, time alone decides. A load must grow with its share.
std::vector<int64_t> share_out(int64_t total, int takers, int64_t least,
                               const std::function<Load(int taker, int64_t share)>& load);

}  // namespace gradwire
