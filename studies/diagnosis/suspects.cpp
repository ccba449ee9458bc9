#include "studies/diagnosis/suspects.h"

#include <algorithm>
#include <map>
#include <set>

namespace gradwire {
namespace {

// Runs of one shape on one cluster should agree much better than a run and its prediction.
constexpr double kSlowerThanPeers = 1.1;

Names parts_in(const MeasuredRun& run) {
  if (run.shape.gpus_per_node() > 1 || run.hosts.empty()) return run.hosts;
  Names parts;
  for (const auto& [rank, place] : run.log.places)
    parts.push_back(place.bus.empty() ? place.host : place.host + " GPU " + place.bus);
  return parts;
}

// Groups of runs that have one shape, name their hosts, and did not all use the same ones.
std::vector<std::vector<size_t>> comparable_runs(const std::vector<Verdict>& verdicts) {
  std::map<std::tuple<std::string_view, int, int>, std::vector<size_t>> by_shape;
  for (size_t i = 0; i < verdicts.size(); ++i) {
    const RunShape& shape = verdicts[i].run.shape;
    if (!verdicts[i].run.hosts.empty()) by_shape[{name_of(shape.op), shape.nodes, shape.ranks}].push_back(i);
  }
  std::vector<std::vector<size_t>> groups;
  for (const auto& entry : by_shape) {
    const std::vector<size_t>& group = entry.second;
    if (std::ranges::any_of(group,
                            [&](size_t i) { return parts_in(verdicts[i].run) != parts_in(verdicts[group[0]].run); }))
      groups.push_back(group);
  }
  return groups;
}

void compare_with_peers(const std::vector<size_t>& group, std::vector<Verdict>& verdicts) {
  std::vector<double> slowdowns;
  for (const size_t i : group) {
    if (verdicts[i].has_large_sizes()) slowdowns.push_back(verdicts[i].slowdown());
  }
  if (slowdowns.size() < group.size()) return;
  // The first quartile stays healthy even where one bad host is in most of the pairs.
  std::ranges::sort(slowdowns);
  const double usual = slowdowns[slowdowns.size() / 4];
  for (const size_t i : group)
    verdicts[i].is_slow = verdicts[i].is_slow || verdicts[i].slowdown() > kSlowerThanPeers * usual;
}

std::map<std::string, std::set<size_t>> runs_by_part(const std::vector<Verdict>& verdicts,
                                                     const std::set<size_t>& chosen,
                                                     const std::set<std::string>& cleared) {
  std::map<std::string, std::set<size_t>> by_part;
  for (const size_t i : chosen) {
    for (const std::string& part : parts_in(verdicts[i].run)) {
      if (!cleared.contains(part)) by_part[part].insert(i);
    }
  }
  return by_part;
}

// A part that was in a good run is cleared. Of the rest, the fewest that account for every slow run are suspects.
void add_suspects(const std::vector<Verdict>& verdicts, const std::vector<size_t>& group,
                  std::vector<Suspect>& suspects) {
  std::set<std::string> cleared;
  std::set<size_t> unexplained;
  for (const size_t i : group) {
    const Names parts = parts_in(verdicts[i].run);
    if (verdicts[i].is_slow) {
      unexplained.insert(i);
    } else {
      cleared.insert(parts.begin(), parts.end());
    }
  }
  while (!cleared.empty() && !unexplained.empty()) {
    const auto slow_runs = runs_by_part(verdicts, unexplained, cleared);
    if (slow_runs.empty()) {
      suspects.push_back({Suspect::Kind::kPath, parts_in(verdicts[*unexplained.begin()].run), 1});
      unexplained.erase(unexplained.begin());
      continue;
    }
    const std::set<size_t> most =
        std::ranges::max_element(slow_runs, {}, [](const auto& entry) { return entry.second.size(); })->second;
    Names names;
    for (const auto& [part, its_runs] : slow_runs) {
      if (its_runs == most) names.push_back(part);
    }
    suspects.push_back({names.size() == 1 ? Suspect::Kind::kPart : Suspect::Kind::kOneOf, names, most.size()});
    for (const size_t i : most) unexplained.erase(i);
  }
}

}  // namespace

std::vector<Suspect> find_suspects(std::vector<Verdict>& verdicts) {
  std::vector<Suspect> suspects;
  for (const std::vector<size_t>& group : comparable_runs(verdicts)) {
    compare_with_peers(group, verdicts);
    add_suspects(verdicts, group, suspects);
  }
  return suspects;
}

}  // namespace gradwire
