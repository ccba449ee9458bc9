#include "studies/diagnosis/pair_plan.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "io/cluster_reader.h"
#include "sim/error.h"

namespace gradwire {
namespace {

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

PairPlanRequest read_pair_plan_request(const Json& written) {
  Fields fields(written, "");
  PairPlanRequest request{.hosts = read_hosts(fields), .each_gpu = fields.boolean("each_gpu", false)};
  if (!fields.has("cluster")) throw InputError("give --cluster: a preset (see `gradwire list`) or a cluster file");
  request.gpus_per_node = cluster_spec_of(fields.raw("cluster")).groups.front().node.gpus;
  fields.finish();
  return request;
}

PairPlan plan_pairs(const PairPlanRequest& request) {
  const Names& hosts = request.hosts;
  precondition(hosts.size() >= 2, "there are two hosts to pair");
  PairPlan plan{.gpus_per_node = request.gpus_per_node};
  for (const auto& pairs : pair_rounds(hosts.size())) {
    for (int gpu = 0; gpu < (request.each_gpu ? request.gpus_per_node : 1); ++gpu) {
      PairPlan::Round& round = plan.rounds.emplace_back();
      if (request.each_gpu) round.gpu = gpu;
      for (const auto& [one, other] : pairs) round.pairs.emplace_back(hosts[one], hosts[other]);
    }
  }
  if (hosts.size() == 2)
    plan.warnings.push_back(
        {Warning::Code::kIncomplete, "with two hosts a slow pair cannot show which is at fault; add a third"});
  return plan;
}

}  // namespace gradwire
