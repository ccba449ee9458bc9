#include "host/job.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "host/statistics.h"

namespace probe {
namespace {

std::string plan_of(const Options& options) {
  Json plan = {options.gpus_per_process, options.iterations, options.warmup, options.repeats};
  for (const Op op : options.ops) plan.emplace_back(name(op));
  plan.emplace_back(options.sizes);
  return plan.dump();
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
    rendezvous.abort(name_ranks(differing) + " got other collectives, sizes, iterations or --gpus than rank 0");
  }

  std::map<std::string, Seat> next;
  for (const std::string& host : hosts) next.emplace(host, Seat{static_cast<int>(next.size())});
  std::vector<std::string> seats;
  for (const std::string& host : hosts) {
    Seat& seat = next[host];
    seats.push_back(
        join({std::to_string(seat.node), std::to_string(seat.local_rank++), std::to_string(next.size())}, " "));
  }
  const std::vector<std::string> mine = split(rendezvous.scatter(seats), ' ');
  return {std::stoi(mine.at(0)), std::stoi(mine.at(1)), std::stoi(mine.at(2))};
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
