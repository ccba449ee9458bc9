#include "workloads/training/shares.h"

#include <algorithm>
#include <queue>
#include <tuple>

#include "sim/error.h"

namespace gradwire {

std::vector<int> even_layers(int layers, int virtual_stages, bool embeddings_count_as_layers) {
  precondition(virtual_stages > 0, "there is a virtual stage");
  const int extra = embeddings_count_as_layers && virtual_stages > 1 ? 2 : 0;
  const int most = static_cast<int>(ceil_div(layers + extra, virtual_stages));
  const int with_fewer = most * virtual_stages - layers - extra;
  std::vector<int> counts(virtual_stages, most);
  if (extra > 0) {
    --counts.front();
    --counts.back();
  }
  for (int i = 0; i < with_fewer; ++i) --counts[(i + virtual_stages - 1) % virtual_stages];
  return counts;
}

std::vector<int> layers_by_virtual_stage(const std::vector<int>& layers_per_stage, const PipelineSchedule& schedule) {
  if (schedule.copies() > 1) return layers_per_stage;
  std::vector<int> counts(schedule.virtual_stages());
  for (int stage = 0; stage < std::ssize(layers_per_stage); ++stage) {
    const std::vector<ChunkPlace> chunks = schedule.chunks_on(stage);
    const int chunk_count = static_cast<int>(chunks.size());
    // The first chunks take what is left over.
    for (int i = 0; i < chunk_count; ++i) {
      counts[chunks[i].virtual_stage] = (layers_per_stage[stage] + chunk_count - 1 - i) / chunk_count;
    }
    // A stage that is a little short has made room for the output layer, so that chunk gives up all that is missing.
    const int fullest = std::ranges::max(layers_per_stage);
    const int rest = layers_per_stage[stage] - fullest / chunk_count * (chunk_count - 1);
    if (chunks.back().virtual_stage + 1 < std::ssize(counts) || fullest % chunk_count != 0 || rest < 0) continue;
    for (const ChunkPlace& chunk : chunks) counts[chunk.virtual_stage] = fullest / chunk_count;
    counts.back() = rest;
  }
  return counts;
}

std::vector<int64_t> share_out(int64_t total, int takers, int64_t least,
                               const std::function<ShareCost(int taker, int64_t share)>& cost_of_share) {
  precondition(takers > 0 && total >= least * takers, "there is enough for every taker's least share");
  // Each piece goes to whoever would then finish first. Pieces grow only when there is very much to share.
  constexpr int64_t kMostPiecesEach = 256;
  const int64_t piece = std::max<int64_t>(1, total / (takers * kMostPiecesEach));
  std::vector<int64_t> shares(takers, least);
  using Offer = std::tuple<bool, double, int>;
  const auto offer_of = [&](int taker) {
    const ShareCost next = cost_of_share(taker, shares[taker] + piece);
    return Offer{!next.fits, next.seconds, taker};
  };
  int64_t left = total - least * takers;
  if (left == 0) return shares;
  std::priority_queue<Offer, std::vector<Offer>, std::greater<>> offers;
  for (int taker = 0; taker < takers; ++taker) offers.push(offer_of(taker));
  while (true) {
    const int taker = std::get<int>(offers.top());
    offers.pop();
    shares[taker] += std::min(piece, left);
    left -= piece;
    if (left <= 0) return shares;
    offers.push(offer_of(taker));
  }
}

}  // namespace gradwire
