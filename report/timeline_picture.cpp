#include "report/timeline_picture.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>

namespace gradwire {
namespace {

constexpr int kMostStagesDrawn = 32;
constexpr double kTimelineResolution = 1e-3;  // Of the whole step.

struct DrawnSpan {
  double from;
  double to;
  std::string first;  // The names of the first and last pieces of work in it.
  std::string last;
};

std::string span_kind(const Timeline::Span& span, const Timeline& timeline) {
  switch (span.phase) {
    case Step::Phase::kForward: return "forward";
    case Step::Phase::kBackward: return "backward";
    case Step::Phase::kWeightGradients: return "weight gradients";
    default: return timeline.parts[span.part];
  }
}

Json joined_spans(std::vector<DrawnSpan> spans, double resolution) {
  std::ranges::stable_sort(spans, {}, &DrawnSpan::from);
  std::vector<DrawnSpan> joined;
  for (DrawnSpan& span : spans) {
    DrawnSpan* before = joined.empty() ? nullptr : &joined.back();
    const bool is_near = before != nullptr && span.from - before->to < resolution / 2;
    if (is_near && (before->last == span.first || before->to - before->from < resolution)) {
      before->to = std::max(before->to, span.to);
      before->last = span.last;
    } else {
      joined.push_back(std::move(span));
    }
  }
  Json list = Json::array();
  for (const auto& [from, to, first, last] : joined) {
    list.push_back(
        {std::round(from) / 1e6, std::round(to) / 1e6, first == last ? first : fmt::format("{} to {}", first, last)});
  }
  return list;
}

}  // namespace

Json timeline_picture(const Timeline& timeline, int ranks, int stages) {
  struct DrawnRank {
    int rank = 0;
    std::map<std::pair<bool, std::string>, std::vector<DrawnSpan>> tracks;  // By whether on the main stream, and kind.
  };
  std::map<int, DrawnRank> by_stage;
  double end = 0;
  for (const Timeline::Span& span : timeline.spans) {
    const int stage = span.rank / (ranks / stages);
    const double to = span.start_us() + span.length_us();
    end = std::max(end, to);
    if (stage % ceil_div(stages, kMostStagesDrawn) != 0) continue;
    DrawnRank& drawn = by_stage.try_emplace(stage, DrawnRank{span.rank}).first->second;
    if (drawn.rank != span.rank) continue;
    drawn.tracks[{span.stream == 0, span_kind(span, timeline)}].push_back({span.start_us(), to, span.name, span.name});
  }
  Json drawn_ranks = Json::array();
  for (auto& [stage, drawn] : by_stage) {
    Json tracks = Json::array();
    for (auto& [key, spans] : drawn.tracks) {
      tracks.push_back({{"kind", key.second},
                        {"is_main", key.first},
                        {"spans", joined_spans(std::move(spans), end * kTimelineResolution)}});
    }
    drawn_ranks.push_back({{"name", stages > 1 ? fmt::format("stage {}", stage) : "GPU"},
                           {"rank", drawn.rank},
                           {"tracks", std::move(tracks)}});
  }
  return {{"end_s", end / 1e6}, {"ranks", std::move(drawn_ranks)}};
}

}  // namespace gradwire
