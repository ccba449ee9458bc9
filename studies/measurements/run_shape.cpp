#include "studies/measurements/run_shape.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

#include "io/quantities.h"
#include "scenario/cluster_description.h"
#include "sim/error.h"

namespace gradwire {
namespace {

Op op_named(const std::string& name) {
  const Names names = simulated_ops();
  const auto found = std::ranges::find(names, name);
  if (found == names.end())
    throw InputError(fmt::format("{} is not simulated; run one of {}", name, fmt::join(names, ", ")));
  return static_cast<Op>(found - names.begin());
}

// The values of busbw over algbw that every row allows, given that each is printed to two decimals.
Range bus_ratios(const LogRun& log) {
  constexpr double kRounding = 0.00501;
  Range ratios{0, 2};
  for (const LogRow& row : log.rows) {
    if (row.algbw < 2 * kRounding) continue;
    ratios.low = std::max(ratios.low, (row.busbw - kRounding) / (row.algbw + kRounding));
    ratios.high = std::min(ratios.high, (row.busbw + kRounding) / (row.algbw - kRounding));
  }
  return ratios.low <= ratios.high ? ratios : Range{0, 2};
}

Names ops_by_columns(const LogRun& log) {
  const RowTraits& traits = log.traits;
  if (traits.parts > 1 && traits.has_root) return {"gather or scatter"};
  if (traits.parts > 1 && traits.reduces) return {"reduce_scatter"};
  if (traits.parts > 1) {
    if (traits.checks_in_place) return {*traits.checks_in_place ? "all_gather" : "alltoall"};
    return {"all_gather", "alltoall"};
  }
  if (traits.has_root) return {traits.reduces ? "reduce" : "broadcast"};
  if (!traits.reduces) return {"sendrecv"};
  const Range ratios = bus_ratios(log);
  if (log.lacks_root_column || ratios.low > 1 || ratios.high < 1) return {"all_reduce"};
  if (traits.checks_in_place) return {*traits.checks_in_place ? "all_reduce" : "sendrecv"};
  return {"all_reduce", "sendrecv"};
}

bool file_is_named_after(const std::string& path, const std::string& op) {
  const std::string stem = std::filesystem::path(path).stem().string();
  const std::map<std::string, std::string> initials{{"all_reduce", "ar"}, {"all_gather", "ag"}, {"alltoall", "a2a"}};
  std::string spaced = " " + stem + " ";
  std::ranges::replace_if(
      spaced, [](char c) { return c == '-' || c == '_' || c == '.'; }, ' ');
  return simplified(stem).find(simplified(op)) != std::string::npos ||
         (initials.contains(op) && spaced.find(" " + initials.at(op) + " ") != std::string::npos);
}

// Each rank's host. Other output can tear a name, or run into it. One that only a single rank has, and that begins like
// the name which a neighbour shares with others, is taken as that.
Names mended_hosts(const LogRun& log) {
  Names hosts;
  std::map<std::string, int> counts;
  for (const auto& entry : log.places) ++counts[hosts.emplace_back(entry.second.host)];
  for (size_t rank = 0; rank < hosts.size(); ++rank) {
    for (const size_t beside : {rank - 1, rank + 1}) {
      if (beside >= hosts.size() || counts[hosts[rank]] > 1 || counts[hosts[beside]] < 2) continue;
      const bool is_alike = hosts[beside].starts_with(hosts[rank]) || hosts[rank].starts_with(hosts[beside]);
      const auto is_fuller = [&](const auto& count) { return count.second > counts[hosts[beside]]; };
      if (!is_alike || (counts.size() > 2 && std::ranges::none_of(counts, is_fuller))) continue;
      hosts[rank] = hosts[beside];
      ++counts[hosts[rank]];
    }
  }
  return hosts;
}

}  // namespace

Names simulated_ops() {
  Names names;
  for (int index = 0; index < static_cast<int>(Op::kSend); ++index) names.emplace_back(name_of(static_cast<Op>(index)));
  return names;
}

Op infer_op(const LogRun& log, const ShapeHints& hints, const std::string& path) {
  if (!log.op.empty()) return op_named(log.op);
  const Names possible = ops_by_columns(log);
  if (possible.size() == 1) return op_named(possible.front());
  if (hints.op && std::ranges::count(possible, name_of(*hints.op)) > 0) return *hints.op;
  const auto is_named = [&](const std::string& op) { return file_is_named_after(path, op); };
  if (std::ranges::count_if(possible, is_named) == 1) return op_named(*std::ranges::find_if(possible, is_named));
  throw InputError(fmt::format("the log could be of {}; say which with --op", fmt::join(possible, " or ")));
}

int infer_ranks(const LogRun& log, Op op, const ShapeHints& hints) {
  if (log.ranks > 0) return log.ranks;
  if (log.traits.parts > 1) return log.traits.parts;
  const Range ratios = bus_ratios(log);
  const auto fits = [&](int64_t ranks) {
    return ranks > 0 && ranks <= kMostGpus && ratios.low <= bus_factor(op, ranks) &&
           bus_factor(op, ranks) <= ratios.high;
  };
  const int listed = log.places.empty() ? 0 : log.places.rbegin()->first + 1;
  const int per_node = hints.gpus_per_node > 0 ? hints.gpus_per_node : hints.cluster_gpus;
  if (fits(listed)) return listed;
  if (fits(int64_t{hints.nodes} * per_node)) return hints.nodes * per_node;

  std::vector<int> possible;
  for (int ranks = 1; ranks <= kMostGpus && bus_factor(op, ranks) <= ratios.high; ++ranks) {
    if (fits(ranks)) possible.push_back(ranks);
  }
  if (possible.size() > 1) std::erase_if(possible, [&](int ranks) { return ranks % per_node != 0; });
  if (possible.size() == 1) return possible.front();
  if (hints.nodes == 0 && fits(int64_t{hints.cluster_nodes} * per_node)) return hints.cluster_nodes * per_node;
  throw InputError("the log does not settle how many ranks ran; give the --nodes and --gpus-per-node that it ran with");
}

Names hosts_of(const LogRun& log, int ranks, const ShapeHints& hints) {
  if (std::ssize(log.places) != ranks) return {};
  Names hosts;
  std::map<std::string, int> counts;
  for (const std::string& host : mended_hosts(log)) {
    if (++counts[host] == 1) hosts.push_back(host);
  }
  const int each = counts.begin()->second;
  if (std::ranges::any_of(counts, [&](const auto& count) { return count.second != each; })) {
    if (int64_t{hints.nodes} * hints.gpus_per_node == ranks) return {};
    throw InputError(
        "its hosts ran different numbers of ranks, which is not simulated; run as many on each, or if its rank lines "
        "are garbled, give --nodes and --gpus-per-node");
  }
  // Containers may all have one name.
  if (each > hints.cluster_gpus && hosts.size() == 1 && each % hints.cluster_gpus == 0) return {};
  return hosts;
}

int infer_nodes(int ranks, const ShapeHints& hints) {
  const auto holds = [&](int nodes) { return nodes > 0 && ranks % nodes == 0 && ranks / nodes <= hints.cluster_gpus; };
  if (hints.gpus_per_node > 0 && ranks % hints.gpus_per_node == 0) return ranks / hints.gpus_per_node;
  if (holds(hints.nodes)) return hints.nodes;
  if (hints.gpus_per_node == 0 && ranks % hints.cluster_gpus == 0) return ranks / hints.cluster_gpus;
  if (hints.gpus_per_node == 0 && holds(hints.cluster_nodes)) return hints.cluster_nodes;
  if (hints.gpus_per_node > 0)
    throw InputError(
        fmt::format("the log has {} ranks, which --gpus-per-node {} does not divide", ranks, hints.gpus_per_node));
  throw InputError(
      fmt::format("the log has {} ranks but does not say on how many nodes; give --nodes or --gpus-per-node", ranks));
}

}  // namespace gradwire
