#include "validate/diagnose.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "models/collective.h"
#include "scenario/cluster_reader.h"
#include "sim/error.h"
#include "validate/causes.h"
#include "validate/score.h"

namespace gradwire {
namespace {

// Healthy machines of one kind differ far more at small sizes, so each band gets this many tolerances.
constexpr std::array kTolerancesByBand{12.0, 6.0, 1.0};
// Runs of one shape on one cluster should agree much better than a run and its prediction.
constexpr double kSlowerThanPeers = 1.1;
constexpr double kSuspiciouslyFast = 0.7;
// No error of the model explains this, so the log is of other hardware.
constexpr double kImpossiblyFast = 0.5;
// A median hides a size that is this many tolerances slow.
constexpr double kCliff = 5;

struct Verdict {
  Prediction expected;
  std::map<size_t, double> slowdowns;  // By band: the median of measured time over expected.
  double excess = 0;                   // The most that a band uses of its tolerance.
  bool is_slow = false;

  double slowdown() const { return slowdowns.rbegin()->second; }
  bool has_large_sizes() const { return slowdowns.contains(kSizeBands.size() - 1); }
  bool is_of_other_hardware() const { return has_large_sizes() && slowdown() < kImpossiblyFast; }
};

// The run as it should have gone: without the settings in its log that turn hardware off. Of the two timings of each
// size it takes the faster, since the first often includes setting connections up.
void take_as_intended(MeasuredRun& run, const Evidence& evidence) {
  Json scenario = *run.measured.scenario;
  Json& env = scenario["nccl"]["env"];
  if (env.is_null()) env = Json::object();
  const Json given = evidence.scenario->value("nccl", Json::object()).value("env", Json::object());
  for (const char* name : {"NCCL_IB_DISABLE", "NCCL_NET", "NCCL_P2P_DISABLE", "NCCL_NET_GDR_LEVEL"}) {
    if (env.is_object() && !given.contains(name)) env.erase(name);
  }
  if (env.is_object() && !env.contains("NCCL_NET_GDR_LEVEL") && needs_gpu_direct_setting(evidence.spec))
    env["NCCL_NET_GDR_LEVEL"] = "SYS";
  run.measured.scenario = std::make_shared<Json>(std::move(scenario));
  std::ranges::transform(run.log.rows, run.measured.times.begin(), &LogRow::fastest_seconds);
}

Verdict judge(const Case& measured, double tolerance) {
  Verdict verdict;
  try {
    verdict.expected = predict(measured, {});
  } catch (const InputError& error) {
    throw InputError(measured.id + ": " + error.what());
  }
  std::map<size_t, std::vector<double>> ratios;
  for (size_t i = 0; i < measured.sizes.size(); ++i)
    ratios[band_of(measured.sizes[i])].push_back(measured.times[i] / verdict.expected.times[i]);
  for (const auto& [band, inside] : ratios) {
    verdict.slowdowns[band] = median_of(inside);
    verdict.excess = std::max(verdict.excess, (verdict.slowdowns[band] - 1) / (tolerance * kTolerancesByBand.at(band)));
  }
  verdict.is_slow = verdict.excess > 1;
  return verdict;
}

auto shape_of(const MeasuredRun& run) { return std::tuple(run.log.op, run.nodes, run.log.ranks); }

// What a run may put the blame on: each host or, with one GPU on each, that GPU with its NIC and cable.
Names parts_in(const MeasuredRun& run) {
  if (run.gpus_per_node() > 1 || run.hosts.empty()) return run.hosts;
  Names parts;
  for (const auto& [rank, place] : run.log.places)
    parts.push_back(place.bus.empty() ? place.host : place.host + " GPU " + place.bus);
  return parts;
}

// Groups of runs that have one shape, name their hosts, and did not all use the same ones.
std::vector<std::vector<size_t>> comparable_runs(const std::vector<MeasuredRun>& runs) {
  std::map<decltype(shape_of(runs[0])), std::vector<size_t>> by_shape;
  for (size_t i = 0; i < runs.size(); ++i) {
    if (!runs[i].hosts.empty()) by_shape[shape_of(runs[i])].push_back(i);
  }
  std::vector<std::vector<size_t>> groups;
  for (const auto& entry : by_shape) {
    const std::vector<size_t>& group = entry.second;
    if (std::ranges::any_of(group, [&](size_t i) { return parts_in(runs[i]) != parts_in(runs[group[0]]); }))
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

std::map<std::string, std::set<size_t>> runs_by_part(const std::vector<MeasuredRun>& runs,
                                                     const std::set<size_t>& chosen,
                                                     const std::set<std::string>& cleared) {
  std::map<std::string, std::set<size_t>> by_part;
  for (const size_t i : chosen) {
    for (const std::string& part : parts_in(runs[i])) {
      if (!cleared.contains(part)) by_part[part].insert(i);
    }
  }
  return by_part;
}

// A part that was in a good run is cleared. Of the rest, the fewest that account for every slow run are suspects.
void add_suspects(const std::vector<MeasuredRun>& runs, const std::vector<Verdict>& verdicts,
                  const std::vector<size_t>& group, Json& suspects) {
  std::set<std::string> cleared;
  std::set<size_t> unexplained;
  for (const size_t i : group) {
    const Names parts = parts_in(runs[i]);
    if (verdicts[i].is_slow) {
      unexplained.insert(i);
    } else {
      cleared.insert(parts.begin(), parts.end());
    }
  }
  while (!cleared.empty() && !unexplained.empty()) {
    const auto slow_runs = runs_by_part(runs, unexplained, cleared);
    if (slow_runs.empty()) {
      suspects.push_back({{"kind", "path"}, {"names", parts_in(runs[*unexplained.begin()])}, {"slow_runs", 1}});
      unexplained.erase(unexplained.begin());
      continue;
    }
    const std::set<size_t> most =
        std::ranges::max_element(slow_runs, {}, [](const auto& entry) { return entry.second.size(); })->second;
    Names names;
    for (const auto& [part, its_runs] : slow_runs) {
      if (its_runs == most) names.push_back(part);
    }
    suspects.push_back({{"kind", names.size() == 1 ? "part" : "one-of"}, {"names", names}, {"slow_runs", most.size()}});
    for (const size_t i : most) unexplained.erase(i);
  }
}

// The worst run, and those of other shapes on the same hosts, which the same fault must explain too.
std::vector<MeasuredRun> runs_to_explain(const std::vector<MeasuredRun>& runs, const std::vector<Verdict>& verdicts) {
  const auto badness = [](const Verdict& verdict) { return std::pair(verdict.is_slow, verdict.excess); };
  std::vector<MeasuredRun> chosen{runs[std::ranges::max_element(verdicts, {}, badness) - verdicts.begin()]};
  for (const MeasuredRun& run : runs) {
    const auto is_alike = [&](const MeasuredRun& other) { return shape_of(other) == shape_of(run); };
    if (run.hosts == chosen.front().hosts && (!run.hosts.empty() || run.nodes == chosen.front().nodes) &&
        std::ranges::none_of(chosen, is_alike))
      chosen.push_back(run);
  }
  return chosen;
}

Json describe_verdict(const MeasuredRun& run, const Verdict& verdict) {
  Json described = describe_run(run);
  described["hosts"] = run.hosts;
  described["slow"] = verdict.is_slow;
  described["wrong_values"] = run.log.has_wrong_values;
  described["failed"] = !run.log.failure.empty();
  described["too_fast"] = verdict.is_of_other_hardware();
  for (const auto& [band, slowdown] : verdict.slowdowns) described["slowdown"][kSizeBands.at(band).name] = slowdown;
  Op op{};
  while (name_of(op) != run.log.op) op = static_cast<Op>(static_cast<int>(op) + 1);
  for (size_t i = 0; i < run.log.rows.size(); ++i) {
    const LogRow& row = run.log.rows[i];
    const double bus_gigabytes = row.bytes * bus_factor(op, run.log.ranks) / 1e9;
    Json point{{"bytes", static_cast<int64_t>(row.bytes)},
               {"time_us", row.seconds * 1e6},
               {"fastest_us", row.fastest_seconds * 1e6},
               {"expected_us", verdict.expected.times[i] * 1e6},
               {"busbw_GBps", bus_gigabytes / row.fastest_seconds},
               {"expected_busbw_GBps", bus_gigabytes / verdict.expected.times[i]},
               {"expected_method", verdict.expected.methods[i]}};
    if (!row.method.empty()) point["method"] = row.method;
    described["points"].push_back(std::move(point));
  }
  return described;
}

void warn_of_weak_verdict(const MeasuredRun& run, const Verdict& verdict, double tolerance, Names& warnings) {
  const bool uses_sockets = std::ranges::count(verdict.expected.constants, "socket.latency") > 0;
  const auto warn = [&](const std::string& text) { warnings.push_back(run.measured.id + ": " + text); };
  if (!verdict.has_large_sizes()) {
    warn("it has no size of 64 MiB or more, so most faults would not show");
  } else if (verdict.slowdown() < kSuspiciouslyFast) {
    warn(fmt::format("it is {:.1f} times as fast as expected, so the cluster's description or the model is wrong{}",
                     1 / verdict.slowdown(),
                     uses_sockets ? "; check cluster.socket.nic, which sets NCCL's threads on AWS and Google" : ""));
  }
  if (verdict.is_slow) return;
  if (run.log.lacks_ending && run.log.failure.empty())
    warn("it stops before nccl-tests' closing lines, so the run may not have finished");
  for (size_t i = run.measured.sizes.size(); i-- > 0;) {
    const double slowdown = run.measured.times[i] / verdict.expected.times[i];
    if (slowdown <= 1 + kCliff * tolerance * kTolerancesByBand.at(band_of(run.measured.sizes[i]))) continue;
    return warn(fmt::format("it passes as a whole, but {} takes {:.1f} times as long as expected; run it again",
                            to_string(Bytes(checked_round(run.measured.sizes[i]))), slowdown));
  }
}

Names read_hosts(Fields& request) {
  Fields& list = request.list("hosts");
  Names hosts;
  std::set<std::string> seen;
  for (const std::string& index : list.keys()) {
    const std::string& host = hosts.emplace_back(list.text(index));
    // The names go into a shell script.
    const auto is_plain = [](unsigned char c) { return std::isalnum(c) != 0 || c == '-' || c == '.' || c == '_'; };
    if (host.empty() || host.front() == '-' || !std::ranges::all_of(host, is_plain))
      list.fail(index, "use letters, digits, '-', '.' and '_'; `scontrol show hostnames` expands a range");
    if (!seen.insert(host).second) list.fail(index, "this host is listed twice");
  }
  if (hosts.size() < 2) request.fail("hosts", "list at least two hosts, with commas or in a file");
  return hosts;
}

// Neighbours, the other neighbours, and hosts half the list apart, which are likely under different switches. A host
// is in one run of a round at most.
std::vector<std::vector<std::pair<size_t, size_t>>> pair_rounds(size_t hosts) {
  std::vector<std::pair<size_t, size_t>> wanted;
  for (const size_t first : {0, 1}) {
    for (size_t i = first; i < hosts; i += 2) wanted.emplace_back(i, (i + 1) % hosts);
  }
  for (size_t i = 0; i < hosts / 2; ++i) wanted.emplace_back(i, i + hosts / 2);

  std::vector<std::vector<std::pair<size_t, size_t>>> rounds;
  std::vector<std::set<size_t>> busy;
  std::set<std::pair<size_t, size_t>> seen;
  for (const auto& [one, other] : wanted) {
    if (!seen.emplace(std::min(one, other), std::max(one, other)).second) continue;
    size_t round = 0;
    while (round < busy.size() && (busy[round].contains(one) || busy[round].contains(other))) ++round;
    busy.resize(std::max(busy.size(), round + 1));
    rounds.resize(busy.size());
    busy[round].insert({one, other});
    rounds[round].emplace_back(one, other);
  }
  return rounds;
}

}  // namespace

Json diagnose(const Json& request, const Workers& workers) {
  Fields fields(request, "");
  const double tolerance = fields.number("tolerance", {0.1, 1e4}, 20) / 100;
  Evidence evidence = read_evidence(fields);
  fields.finish();
  if (!evidence.cases.empty())
    throw InputError(evidence.cases.front().id +
                     ": only logs of collectives can be diagnosed; calibrate and validate read this");

  std::vector<MeasuredRun>& runs = evidence.runs;
  for (MeasuredRun& run : runs) take_as_intended(run, evidence);
  std::vector<Verdict> verdicts(runs.size());
  parallel_for(
      runs.size(), [&](size_t i) { verdicts[i] = judge(runs[i].measured, tolerance); }, workers);
  Json suspects = Json::array();
  for (const std::vector<size_t>& group : comparable_runs(runs)) {
    compare_with_peers(group, verdicts);
    add_suspects(runs, verdicts, group, suspects);
  }

  const bool is_slow = std::ranges::any_of(verdicts, &Verdict::is_slow);
  const bool is_broken = std::ranges::any_of(
      runs, [](const MeasuredRun& run) { return run.log.has_wrong_values || !run.log.failure.empty(); });
  const bool is_mismatched = std::ranges::any_of(verdicts, &Verdict::is_of_other_hardware);
  const bool shows_faults = std::ranges::any_of(verdicts, &Verdict::has_large_sizes);
  Json result{{"healthy", !is_slow && !is_broken && !is_mismatched},
              {"conclusive", is_slow || is_broken || (shows_faults && !is_mismatched)},
              {"runs", Json::array()},
              {"suspects", std::move(suspects)},
              {"causes", Json::array()},
              {"evidence", Json::array()}};
  for (size_t i = 0; i < runs.size(); ++i) {
    result["runs"].push_back(describe_verdict(runs[i], verdicts[i]));
    warn_of_weak_verdict(runs[i], verdicts[i], tolerance, evidence.warnings);
  }
  if (is_slow) {
    const std::vector<MeasuredRun> chosen = runs_to_explain(runs, verdicts);
    result["explained_log"] = chosen.front().measured.id;
    result.update(rank_causes(chosen, evidence.spec, workers));
  }
  result["warnings"] = evidence.warnings;
  return result;
}

Json plan_pairs(const Json& request) {
  Fields fields(request, "");
  const Names hosts = read_hosts(fields);
  const bool each_gpu = fields.boolean("each_gpu", false);
  if (!fields.has("cluster")) throw InputError("give --cluster: a preset (see `gradwire list`) or a cluster file");
  const int gpus = cluster_spec_of(fields.raw("cluster")).groups.front().node.gpus;
  fields.finish();

  Json rounds = Json::array();
  for (const auto& pairs : pair_rounds(hosts.size())) {
    for (int gpu = 0; gpu < (each_gpu ? gpus : 1); ++gpu) {
      Json round{{"pairs", Json::array()}};
      if (each_gpu) round["gpu"] = gpu;
      for (const auto& [one, other] : pairs) round["pairs"].push_back(Json::array({hosts[one], hosts[other]}));
      rounds.push_back(std::move(round));
    }
  }
  Names warnings;
  if (hosts.size() == 2) warnings.emplace_back("with two hosts a slow pair cannot show which is at fault; add a third");
  return {{"gpus_per_node", gpus}, {"rounds", std::move(rounds)}, {"warnings", warnings}};
}

}  // namespace gradwire
