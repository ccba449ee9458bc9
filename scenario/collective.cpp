#include "scenario/collective.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "scenario/links.h"

namespace gradwire {
namespace {

constexpr size_t kMostSizes = 10'000;
constexpr double kLargestSize = 0x1p44;

Names op_names() {
  Names names;
  for (int index = 0; index < static_cast<int>(Op::kSend); ++index) names.emplace_back(name_of(static_cast<Op>(index)));
  return names;
}

std::vector<Bytes> read_sizes(Fields& fields) {
  std::vector<Bytes> sizes;
  if (!fields.has("sizes")) {
    Json recorded;
    for (Bytes size(8); size <= gibibytes(8); size += size) recorded.push_back(sizes.emplace_back(size).count());
    fields.record("sizes", recorded);
    return sizes;
  }
  Fields& list = fields.list("sizes");
  const std::vector<std::string> indexes = list.keys();
  if (indexes.empty() || indexes.size() > kMostSizes)
    fields.fail("sizes", fmt::format("list 1 to {} sizes", kMostSizes));
  sizes.reserve(indexes.size());
  for (const std::string& index : indexes) sizes.push_back(list.bytes(index, {0, kLargestSize}));
  return sizes;
}

std::vector<double> link_bytes_of(const Cost& cost, const Cluster& cluster) {
  std::vector<double> bytes(cluster.link_count());
  cost.footprint->count(cost.work, bytes);
  return bytes;
}

Json alternatives(const CollectiveSweep& sweep, Bytes size, Network& network, Group& group) {
  Json list = Json::array();
  for (const Candidate& candidate : network.candidates(group, {sweep.op, size})) {
    const SweepPoint point = run_point(sweep, size, network, group, candidate.method);
    list.push_back({{"algorithm", name_of(candidate.method.algorithm)},
                    {"protocol", name_of(candidate.method.protocol)},
                    {"channels", point.cost.choice.channels},
                    {"tuner_estimate_us", candidate.tuner_estimate_us},
                    {"time_us", in_microseconds(point.time)}});
  }
  return list;
}

}  // namespace

CollectiveSection read_collective(Fields& fields, const Context& context) {
  CollectiveSection section;
  CollectiveSweep& sweep = section.sweep;
  sweep.op = fields.choice<Op>("op", op_names(), Op::kAllReduce);
  sweep.sizes = read_sizes(fields);

  const Names datatypes{"int8",  "uint8", "half",   "bfloat16", "int32",  "uint32",
                        "float", "int64", "uint64", "double",   "f8e4m3", "f8e5m2"};
  constexpr std::array kElementBytes{1, 1, 2, 2, 4, 4, 4, 8, 8, 8, 1, 1};
  const auto datatype = fields.choice<size_t>("datatype", datatypes, 6);
  section.datatype = datatypes[datatype];
  section.element_bytes = sweep.value_bytes = kElementBytes.at(datatype);

  const int nodes = fields.integer("nodes", {1, static_cast<double>(context.nodes.size())}, context.nodes.size());
  int most_gpus = 0;
  for (const int node : context.nodes) most_gpus = std::max(most_gpus, context.cluster.node(node).spec().gpus);
  const int per_node = fields.integer("gpus_per_node", {1, 1.0 * most_gpus}, most_gpus);
  sweep.gpus_per_process = fields.integer("gpus_per_process", {1, 1.0 * per_node}, 1);
  for (const int node : std::span(context.nodes).first(nodes)) {
    for (int gpu = 0; gpu < std::min(per_node, context.cluster.node(node).spec().gpus); ++gpu) {
      sweep.gpus.push_back(context.cluster.first_gpu(node) + gpu);
    }
  }
  return section;
}

void report_collective(const CollectiveSection& section, const Context& context, Json& result) {
  const CollectiveSweep& sweep = section.sweep;
  Network& network = context.network;
  Group group = network.group(sweep.gpus);
  const int ranks = static_cast<int>(sweep.gpus.size());
  const bool counts_per_rank =
      sweep.op == Op::kAllGather || sweep.op == Op::kReduceScatter || sweep.op == Op::kAllToAll;

  Json points = Json::array();
  for (const Bytes& size : sweep.sizes) {
    const SweepPoint point = run_point(sweep, size, network, group);
    const std::vector<double> link_bytes = link_bytes_of(point.cost, context.cluster);
    const double algbw = point.time > Duration() ? in_gigabytes_per_second(size / point.time) : 0;
    points.push_back(
        {{"bytes", size.count()},
         {"count", size.count() / section.element_bytes / (counts_per_rank ? ranks : 1)},
         {"time_us", in_microseconds(point.time)},
         {"algbw_GBps", algbw},
         {"busbw_GBps", algbw * bus_factor(sweep.op, ranks)},
         {"algorithm", name_of(point.cost.choice.method.algorithm)},
         {"protocol", name_of(point.cost.choice.method.protocol)},
         {"channels", point.cost.choice.channels},
         {"bottleneck", point.is_launch_bound
                            ? "host launch"
                            : describe(network.bottleneck(group, {sweep.op, size}, point.cost), context.cluster)},
         {"fabric_bytes", fabric_bytes(link_bytes, context.cluster)},
         {"closed_form", point.cost.from_closed_form}});
    if (context.outputs.explanation) points.back()["alternatives"] = alternatives(sweep, size, network, group);
    if (context.outputs.links && &size == &sweep.sizes.back())
      result["links"] = link_table(link_bytes, point.time, context.cluster);
  }
  result["collective"] = {{"op", name_of(sweep.op)},
                          {"datatype", section.datatype},
                          {"ranks", ranks},
                          {"nodes", std::max(1, group.communicator().nodes())},
                          {"points", std::move(points)}};
}

}  // namespace gradwire
