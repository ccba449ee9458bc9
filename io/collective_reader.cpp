#include "io/collective_reader.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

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

}  // namespace

CollectiveWorkload read_collective(Fields& fields, const ClusterDescription& cluster, const std::vector<int>& nodes) {
  CollectiveWorkload collective;
  collective.op = fields.choice<Op>("op", op_names(), Op::kAllReduce);
  collective.sizes = read_sizes(fields);

  const Names datatypes{"int8",  "uint8", "half",   "bfloat16", "int32",  "uint32",
                        "float", "int64", "uint64", "double",   "f8e4m3", "f8e5m2"};
  constexpr std::array kElementBytes{1, 1, 2, 2, 4, 4, 4, 8, 8, 8, 1, 1};
  const auto datatype = fields.choice<size_t>("datatype", datatypes, 6);
  collective.datatype = datatypes[datatype];
  collective.element_bytes = kElementBytes.at(datatype);

  collective.nodes = fields.integer("nodes", {1, static_cast<double>(nodes.size())}, nodes.size());
  int most_gpus = 0;
  for (const int node : nodes) most_gpus = std::max(most_gpus, cluster.group_of(node).node.gpus);
  collective.gpus_per_node = fields.integer("gpus_per_node", {1, 1.0 * most_gpus}, most_gpus);
  collective.gpus_per_process = fields.integer("gpus_per_process", {1, 1.0 * collective.gpus_per_node}, 1);
  return collective;
}

}  // namespace gradwire
