#include "studies/tuner_table.h"

#include <algorithm>
#include <array>
#include <limits>
#include <map>

#include "sim/error.h"

namespace gradwire {
namespace {

constexpr std::array kTunedOps{Op::kAllReduce, Op::kAllGather, Op::kReduceScatter, Op::kBroadcast, Op::kReduce};
constexpr int64_t kSmallestTunedBytes = 1 << 10;
constexpr int64_t kLargestTunedBytes = int64_t{1} << 34;
constexpr int64_t kEndOfSizes = std::numeric_limits<int64_t>::max() - 1;

using ChoiceBySize = std::map<int64_t, nccl::Choice>;

ChoiceBySize fastest_choices(const CollectiveResult& collective) {
  ChoiceBySize fastest;
  for (const CollectivePoint& point : collective.points) {
    precondition(!point.alternatives.empty(), "the alternatives were simulated");
    const nccl::Choice choice =
        std::ranges::min_element(point.alternatives, {}, &CollectivePoint::Alternative::time)->choice;
    if (choice.method.algorithm == nccl::Algorithm::kP2p || collective.ranks == 1) {
      throw InputError("--tuner-csv",
                       "NCCL has no choice to make for alltoall, sendrecv or a single rank; use another operation");
    }
    if (choice.method.algorithm == nccl::Algorithm::kSwitchMl)
      throw InputError("--tuner-csv",
                       "SwitchML takes every all-reduce, which leaves no choice; set cluster.aggregation=none");
    fastest[point.size.count()] = choice;
  }
  return fastest;
}

// Every communicator has these two, whatever its hardware.
bool runs_anywhere(nccl::Method method) {
  return method.algorithm == nccl::Algorithm::kRing && method.protocol != nccl::Protocol::kLl128;
}

bool plugin_can_name(nccl::Method method) { return method.algorithm < nccl::Algorithm::kP2p; }

// NCCL's choices among the allowed methods. Sizes that share a method share its most channels, which keeps the table
// short; NCCL spreads a small call over no more than it can fill.
ChoiceBySize own_choices(Network& network, const Group& group, Op op, bool (*is_allowed)(nccl::Method)) {
  ChoiceBySize choices;
  for (int64_t size = kSmallestTunedBytes; size <= kLargestTunedBytes; size *= 2) {
    const Call call{op, Bytes(size)};
    const std::vector<Candidate> candidates = network.candidates(group, call);
    const auto best = std::ranges::find_if(candidates, is_allowed, &Candidate::method);
    if (best != candidates.end()) choices[size] = network.choose(group, call, best->method);
  }
  for (auto larger = choices.rbegin(); larger != choices.rend() && std::next(larger) != choices.rend(); ++larger) {
    nccl::Choice& smaller = std::next(larger)->second;
    if (smaller.method == larger->second.method) smaller = larger->second;
  }
  return choices;
}

void add_tuner_rows(const ChoiceBySize& choices, TunerRow row, std::vector<TunerRow>& rows) {
  for (auto entry = choices.begin(); entry != choices.end(); ++entry) {
    const auto next = std::next(entry);
    if (next != choices.end() && next->second == entry->second) continue;
    row.choice = entry->second;
    row.high = next == choices.end() ? kEndOfSizes : next->first - 1;
    rows.push_back(row);
    row.low = row.high + 1;
  }
}

}  // namespace

std::vector<TunerRow> tuner_table(const Result& result) {
  const CollectiveResult& collective = result.collective();
  const ChoiceBySize fastest = fastest_choices(collective);
  const Scenario& scenario = result.scenario;
  NetworkOptions options = scenario.network;
  options.sockets = scenario.cluster.sockets;
  options.switchml = scenario.cluster.switchml.value_or(SwitchMlSpec());
  Network network(*result.cluster, scenario.cluster.constants, options);
  const auto group_on = [&](int nodes) {
    const std::vector<int> first(scenario.nodes.begin(), scenario.nodes.begin() + nodes);
    return network.group(gpus_on(*result.cluster, first, scenario.collective().gpus_per_node, kMostGpus));
  };

  std::vector<TunerRow> rows;
  const Group whole = group_on(scenario.collective().nodes);
  for (const Op op : kTunedOps) {
    ChoiceBySize choices = own_choices(network, whole, op, plugin_can_name);
    if (op == collective.op) {
      choices.erase(choices.lower_bound(fastest.begin()->first), choices.upper_bound(fastest.rbegin()->first));
      choices.insert(fastest.begin(), fastest.end());
    }
    add_tuner_rows(choices, {.op = op, .nodes = collective.nodes, .ranks = collective.ranks}, rows);
  }
  // A job's tensor-parallel groups stay inside a node, where other methods and more channels are right.
  if (collective.nodes > 1 && scenario.collective().gpus_per_node > 1) {
    const Group node = group_on(1);
    for (const Op op : kTunedOps)
      add_tuner_rows(own_choices(network, node, op, plugin_can_name), {.op = op, .nodes = 1}, rows);
  }
  const int most_channels =
      std::ranges::max(rows, {}, [](const TunerRow& row) { return row.choice.channels; }).choice.channels;
  for (const Op op : kTunedOps) {
    ChoiceBySize choices = own_choices(network, whole, op, runs_anywhere);
    std::erase_if(choices, [](const auto& entry) { return entry.second.method == nccl::Method(); });
    if (!choices.empty()) rows.push_back({op, 0, 2 * choices.rbegin()->first - 1, choices.rbegin()->second});
    rows.push_back({op, 0, kEndOfSizes, {.channels = most_channels}});
  }
  return rows;
}

}  // namespace gradwire
