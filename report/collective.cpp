#include "report/collective.h"

#include <fmt/core.h>

#include <algorithm>

#include "io/quantities.h"
#include "io/validated_errors.h"
#include "report/table.h"
#include "report/wording.h"

namespace gradwire {
namespace {

using Alternative = CollectivePoint::Alternative;

std::string decimals(double number) { return fmt::format("{:.2f}", number); }

const Alternative& fastest_of(const CollectivePoint& point) {
  precondition(!point.alternatives.empty(), "the alternatives were simulated");
  return *std::ranges::min_element(point.alternatives, {}, &Alternative::time);
}

std::string explanation(const std::vector<CollectivePoint>& points) {
  std::vector<Row> rows{{"size (B)", "method", "channels", "NCCL's estimate (us)", "simulated (us)", ""}};
  for (const CollectivePoint& point : points) {
    for (const Alternative& entry : point.alternatives) {
      const bool is_chosen = &entry == &point.alternatives.front();
      const bool is_fastest = &entry == &fastest_of(point);
      const bool is_tuned = entry.choice.method.algorithm != nccl::Algorithm::kP2p;
      rows.push_back({is_chosen ? std::to_string(point.size.count()) : "", method_text(entry.choice.method),
                      std::to_string(entry.choice.channels), is_tuned ? decimals(entry.tuner_estimate_us) : "-",
                      decimals(in_microseconds(entry.time)),
                      is_chosen ? (is_fastest ? "chosen, fastest" : "chosen") : (is_fastest ? "fastest" : "")});
    }
  }
  return "\nNCCL takes the method with its own lowest estimate, which is not always the fastest.\n" +
         aligned(rows, "rlrrrl");
}

std::string interval_text(const CollectivePoint& point) {
  return fmt::format("# 80% interval         : {} to {} at {}, from our errors on measured {} runs\n",
                     to_string(microseconds(point.time_range_us.low)),
                     to_string(microseconds(point.time_range_us.high)), to_string(point.size), spelling(point.regime));
}

std::string plugin_name(nccl::Algorithm algorithm) {
  switch (algorithm) {
    case nccl::Algorithm::kCollNetDirect: return "collnet_direct";
    case nccl::Algorithm::kCollNetChain: return "collnet_chain";
    case nccl::Algorithm::kNvlsTree: return "nvls_tree";
    default: return simplified(name_of(algorithm));
  }
}

}  // namespace

std::string collective_text(const CollectiveResult& collective, const Cluster& cluster) {
  const Op op = collective.op;
  const bool reduces = op == Op::kAllReduce || op == Op::kReduceScatter || op == Op::kReduce;
  const bool has_root = op == Op::kBroadcast || op == Op::kReduce;
  std::vector<Row> rows{
      {"#", "size", "count", "type", "redop", "root", "time", "algbw", "busbw", "algorithm", "channels", "bottleneck"},
      {"#", "(B)", "(elements)", "", "", "", "(us)", "(GB/s)", "(GB/s)"}};
  double busbw = 0;
  for (const CollectivePoint& point : collective.points) {
    rows.push_back({"", std::to_string(point.size.count()), std::to_string(point.count), collective.datatype,
                    reduces ? "sum" : "none", has_root ? "0" : "-1", decimals(in_microseconds(point.time)),
                    decimals(point.algbw_gbps), decimals(point.busbw_gbps), method_text(point.choice.method),
                    std::to_string(point.choice.channels), describe(point.bottleneck, cluster)});
    busbw += point.busbw_gbps / static_cast<double>(collective.points.size());
  }
  return fmt::format("# Simulated {} on {} ranks\n{}# Avg bus bandwidth    : {:.4g}\n{}{}", name_of(op),
                     collective.ranks, aligned(rows, "lrrrrrrrrlrl"), busbw, interval_text(collective.largest()),
                     collective.points.front().alternatives.empty() ? "" : explanation(collective.points));
}

std::string tuner_csv(const std::vector<TunerRow>& table) {
  std::vector<Row> rows;
  rows.reserve(table.size());
  for (const auto& [op, low, high, choice, nodes, ranks] : table) {
    rows.push_back({simplified(name_of(op)), std::to_string(low), std::to_string(high),
                    plugin_name(choice.method.algorithm), simplified(name_of(choice.method.protocol)),
                    std::to_string(choice.channels), std::to_string(nodes.value_or(-1)),
                    std::to_string(ranks.value_or(-1))});
  }
  return "# collective_type,min_bytes,max_bytes,algorithm,protocol,channels,nNodes,nRanks\n"
         "# The example plugin gives one channel to a call without a row, so keep the rows with -1, which match "
         "any.\n" +
         csv(rows);
}

}  // namespace gradwire
