#include "host/job.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "host/statistics.h"

namespace probe {
namespace {

std::string plan_of(const Options& options) {
  Json plan = {options.gpus_per_process,          options.iterations,   options.warmup, options.repeats,
               options.gpus_per_node.value_or(0), options.datatype.name};
  for (const Op op : options.ops) plan.emplace_back(name(op));
  plan.emplace_back(options.sizes);
  return plan.dump();
}

std::vector<Seat> seats_of(const std::vector<std::string>& hosts, const Options& options) {
  std::map<std::string, Seat> next;
  std::vector<Seat> seats;
  int ranks = 0;
  for (const std::string& host : hosts) {
    Seat& free = next.emplace(host, Seat{static_cast<int>(next.size())}).first->second;
    Seat& seat = seats.emplace_back(free);
    ++free.local_rank;
    const bool is_idle = options.gpus_per_node && seat.local_rank >= *options.gpus_per_node / options.gpus_per_process;
    seat.local_ranks = is_idle ? 0 : options.gpus_per_process;
    if (options.loopback_ranks > 0) seat.local_ranks = options.loopback_ranks;
    seat.first_rank = ranks;
    ranks += seat.local_ranks;
  }
  for (Seat& seat : seats) {
    seat.nodes = static_cast<int>(next.size());
    seat.all_ranks = ranks;
  }
  return seats;
}

}  // namespace

Seat take_seat(Rendezvous& rendezvous, const std::string& host_name, const Options& options) {
  const std::vector<std::string> plans = rendezvous.gather(plan_of(options));
  const std::vector<std::string> hosts = rendezvous.gather(host_name);
  std::vector<int> differing;
  for (size_t rank = 0; rank < plans.size(); ++rank) {
    if (plans[rank] != plans[0]) differing.push_back(static_cast<int>(rank));
  }
  if (!differing.empty()) {
    rendezvous.abort(name_ranks(differing) +
                     " got other collectives, sizes, datatypes, iterations or GPU counts than rank 0");
  }

  std::vector<std::string> messages;
  for (const Seat& seat : seats_of(hosts, options)) {
    messages.push_back(
        Json{seat.node, seat.local_rank, seat.nodes, seat.first_rank, seat.local_ranks, seat.all_ranks}.dump());
  }
  const Json mine = Json::parse(rendezvous.scatter(messages));
  return {mine.at(0), mine.at(1), mine.at(2), mine.at(3), mine.at(4), mine.at(5)};
}

Json gather_lists(Rendezvous& rendezvous, const Json& mine) {
  Json all = Json::array();
  for (const std::string& message : rendezvous.gather(mine.dump(-1, ' ', false, Json::error_handler_t::replace))) {
    const Json list = Json::parse(message);
    all.insert(all.end(), list.begin(), list.end());
  }
  return all;
}

bool shares_a_gpu(const Json& topology) {
  std::set<std::string> gpus;
  for (const Json& rank : topology) gpus.insert(rank.at("node").dump() + rank.at("pci").dump());
  return gpus.size() < topology.size();
}

std::string advice_on_shared_gpus(const Json& topology, int gpus_per_process) {
  std::set<std::string> gpus;
  int ranks = 0;
  for (const Json& rank : topology) {
    if (rank.at("node") != 0) continue;
    gpus.insert(rank.at("pci").get<std::string>());
    ++ranks;
  }
  return "ranks share a GPU, which NCCL refuses. The first node has " + std::to_string(ranks) + " ranks on " +
         std::to_string(gpus.size()) + " GPUs: start at most " + std::to_string(gpus.size() / gpus_per_process) +
         " process(es) on each node (--ntasks-per-node under Slurm), or use --loopback for several ranks on one GPU";
}

std::vector<RankResult> gather_results(Rendezvous& rendezvous, const std::vector<RankResult>& mine) {
  Json rows = Json::array();
  for (const RankResult& result : mine) rows.push_back({{"seconds", result.seconds}, {"wrong", result.wrong_values}});
  std::vector<RankResult> all;
  for (const Json& row : gather_lists(rendezvous, rows)) all.push_back({row.at("seconds"), row.at("wrong")});
  rendezvous.broadcast("");
  return all;
}

Json summarise(Op op, const Extent& extent, const std::vector<RankResult>& ranks) {
  const int count = static_cast<int>(ranks.size());
  std::vector<double> means(ranks.at(0).seconds.size());
  std::vector<double> slowest(means.size());
  int64_t wrong_values = 0;
  for (const RankResult& rank : ranks) {
    wrong_values += rank.wrong_values;
    for (size_t i = 0; i < means.size(); ++i) {
      means[i] += rank.seconds[i] / count;
      slowest[i] = std::max(slowest[i], rank.seconds[i]);
    }
  }
  const Timing timing = Timing::of(means);
  const double algbw = extent.bytes / timing.median_s / 1e9;
  return joined(joined({{"op", name(op)}, {"bytes", extent.bytes}}, timing.json()),
                {{"slowest_rank_us", Timing::of(slowest).median_s * 1e6},
                 {"algbw_GBps", algbw},
                 {"busbw_GBps", algbw * bus_factor(op, count)},
                 {"wrong_values", wrong_values}});
}

}  // namespace probe
