#include "workloads/training/shares.h"

#include <algorithm>
#include <queue>
#include <tuple>

namespace gradwire {

std::vector<int> even_layers(int layers, int chunks, bool embeddings_count_as_layers) {
  const int extra = embeddings_count_as_layers && chunks > 1 ? 2 : 0;
  const int most = (layers + extra + chunks - 1) / chunks;
  const int short_chunks = most * chunks - layers - extra;
  std::vector<int> counts(chunks, most);
  if (extra > 0) {
    --counts.front();
    --counts.back();
  }
  for (int i = 0; i < short_chunks; ++i) --counts[(i + chunks - 1) % chunks];
  return counts;
}

std::vector<int> layers_by_chunk(const std::vector<int>& layers_per_stage, int vpp) {
  std::vector<int> counts;
  for (int chunk = 0; chunk < vpp; ++chunk) {
    for (const int layers : layers_per_stage) counts.push_back((layers + vpp - 1 - chunk) / vpp);
  }
  return counts;
}

std::vector<int64_t> share_out(int64_t total, int takers, int64_t least,
                               const std::function<Load(int taker, int64_t share)>& load) {
  // Each piece goes to whoever would then finish first. Pieces grow only when there is very much to share.
  constexpr int64_t kMostPiecesEach = 256;
  const int64_t piece = std::max<int64_t>(1, total / (takers * kMostPiecesEach));
  std::vector<int64_t> shares(takers, least);
  using Offer = std::tuple<bool, double, int>;
  const auto offer_of = [&](int taker) {
    const Load next = load(taker, shares[taker] + piece);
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
