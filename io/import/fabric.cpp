#include "io/import/fabric.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <map>
#include <nlohmann/json.hpp>
#include <numeric>

#include "io/files.h"
#include "io/quantities.h"

namespace gradwire {
namespace {

const Json* fabric_file_in(const Json& cluster) {
  const bool has_file = cluster.contains("fabric") && cluster["fabric"].contains("file");
  return has_file && cluster["fabric"]["file"].is_string() ? &cluster["fabric"]["file"] : nullptr;
}

Rate fastest_port(const FabricListing& listing) {
  Rate fastest;
  for (const std::vector<Rate>& rates : listing.port_rates) fastest = std::max(fastest, std::ranges::max(rates));
  return fastest;
}

// Numbers and ranges such as "0-15", all below `count`.
std::vector<int> read_indexes(Fields& owner, const char* key, int count) {
  std::vector<int> indexes;
  Fields& list = owner.list(key);
  for (const std::string& index : list.keys()) {
    std::string text = list.text(index);
    std::erase(text, ' ');
    const char* const end = text.data() + text.size();
    int first = -1;
    const char* at = std::from_chars(text.data(), end, first).ptr;
    int last = first;
    if (at + 1 < end && *at == '-') {
      last = -1;
      at = std::from_chars(at + 1, end, last).ptr;
    }
    if (at != end || first < 0 || last < first || last >= count)
      list.fail(index, fmt::format("use a number or a range such as \"0-3\", from 0 to {}", count - 1));
    if (std::ssize(indexes) + last - first >= count) list.fail(index, "this repeats an earlier one");
    for (int value = first; value <= last; ++value) indexes.push_back(value);
  }
  return indexes;
}

void attach_ports(Fields& fields, SwitchList& list) {
  for (const int node : read_indexes(fields, "nodes", static_cast<int>(list.switch_of_port.size()))) {
    std::vector<int>& ports = list.switch_of_port[node];
    std::vector<int> nics(ports.size());
    std::iota(nics.begin(), nics.end(), 0);
    if (fields.has("nics")) nics = read_indexes(fields, "nics", static_cast<int>(ports.size()));
    for (const int nic : nics) {
      if (ports[nic] >= 0)
        fields.fail("nodes", fmt::format("NIC {} of node {} is already on {}", nic, node, list.names[ports[nic]]));
      ports[nic] = static_cast<int>(list.names.size()) - 1;
    }
  }
}

using SwitchNumbers = std::map<std::string, int>;

SwitchNumbers read_switches(Fields& fabric, SwitchList& list) {
  SwitchNumbers numbers;
  Fields& switches = fabric.list("switches");
  for (const std::string& index : switches.keys()) {
    if (std::ssize(list.names) == kMostSwitches) fabric.fail("switches", fmt::format("the limit is {}", kMostSwitches));
    Fields& fields =
        switches.is_object(index) ? switches.object(index) : switches.object_as(index, {{"name", switches.raw(index)}});
    list.names.push_back(fields.text("name"));
    if (!numbers.emplace(list.names.back(), numbers.size()).second) fields.fail("name", "another switch has this name");
    attach_ports(fields, list);
  }
  for (size_t node = 0; node < list.switch_of_port.size(); ++node) {
    const std::vector<int>& ports = list.switch_of_port[node];
    if (const auto loose = std::ranges::find(ports, -1); loose != ports.end()) {
      fabric.fail("switches", fmt::format("NIC {} of node {} is on no switch; add it to one's \"nodes\"",
                                          loose - ports.begin(), node));
    }
  }
  return numbers;
}

std::vector<int> read_ends(Fields& link, const char* key, const SwitchNumbers& numbers, const SwitchList& list) {
  std::vector<int> ends;
  Fields& names = link.list(key);
  for (const std::string& index : names.keys()) {
    const std::string name = names.text(index);
    if (!numbers.contains(name)) names.fail(index, "no such switch; " + suggestion(name, list.names));
    ends.push_back(numbers.at(name));
  }
  if (ends.empty()) link.fail(key, "name a switch, or list several");
  return ends;
}

SwitchList read_switch_list(Fields& fabric, const ClusterSpec& spec) {
  SwitchList list;
  for (const NodeGroup& group : spec.groups)
    list.switch_of_port.insert(list.switch_of_port.end(), group.count, std::vector(group.node.nics, -1));
  const SwitchNumbers numbers = read_switches(fabric, list);
  Fields& links = fabric.list("links");
  for (const std::string& index : links.keys()) {
    Fields& link = links.object(index);
    const std::vector<int> sources = read_ends(link, "from", numbers, list);
    const std::vector<int> targets = read_ends(link, "to", numbers, list);
    const Rate rate = link.rate("rate");
    const Duration latency = seconds(link.seconds("latency", {0, 10}, 0));
    const size_t count = link.integer("count", {1, 1024}, 1);
    if (list.cables.size() + sources.size() * targets.size() * count > kMostCables)
      links.fail(index, fmt::format("this makes more than the limit of {} cables", kMostCables));
    for (const int from : sources) {
      for (const int to : targets) {
        if (from == to) link.fail("to", "a link joins two different switches");
        list.cables.insert(list.cables.end(), count, {from, to, rate, latency});
      }
    }
  }
  return list;
}

// Keeps as many of the file's nodes as the cluster has.
void fit_to_cluster(Fields& fabric, FabricListing& listing, ClusterSpec& spec) {
  const Rate fastest = fastest_port(listing);
  size_t node = 0;
  for (const NodeGroup& group : spec.groups) {
    if (node + group.count > listing.port_rates.size() || group.node.nics != std::ssize(listing.port_rates.front())) {
      fabric.fail("file", fmt::format("it has {} nodes of {} NIC ports; leave cluster.nodes and cluster.node.nics out",
                                      listing.port_rates.size(), listing.port_rates.front().size()));
    }
    node += group.count;
  }
  listing.switches.switch_of_port.resize(node);
  while (node-- > 0) {
    for (int nic = 0; nic < std::ssize(listing.port_rates[node]); ++nic) {
      const double factor = listing.port_rates[node][nic] / fastest;
      if (factor < 1) spec.faults.push_back({Fault::Part::kNic, static_cast<int>(node), nic, factor});
    }
  }
}

}  // namespace

void drop_replaced_fabric(Json& cluster, const Json& written) {
  if (!written.contains("fabric")) return;
  const Json& own = written["fabric"];
  if (!own.contains("file") && !own.contains("switches")) return;
  for (const char* key : {"kind", "radix", "nodes_per_leaf", "leaves_per_pod", "oversubscription",
                          "core_oversubscription", "uplink_latency", "core_latency", "file", "switches", "links"}) {
    if (!own.contains(key)) cluster["fabric"].erase(key);
  }
}

std::optional<FabricListing> load_fabric_file(Json& cluster, const Json& written) {
  const Json* named = fabric_file_in(cluster);
  if (named == nullptr) return std::nullopt;
  const std::string path = *named;
  FabricListing listing = read_ns3_topology(to_utf8(read_file(path)), path);
  if (cluster.contains("groups")) return listing;
  Json implied{{"nodes", listing.port_rates.size()},
               {"node",
                {{"nics", listing.port_rates.front().size()},
                 {"nic_rate", fmt::format("{}Gb/s", fastest_port(listing) / gigabits_per_second(1))}}}};
  if (listing.gpus_per_node > 0) implied["node"]["gpus"] = listing.gpus_per_node;
  if (!listing.gpu.empty()) implied["node"]["gpu"] = listing.gpu;
  Json merged{{"transport", "roce"}, {"node", {{"gpus", 1}}}};
  if (!cluster.contains("transport")) listing.assumptions.emplace_back("the transport is taken as roce");
  if (listing.gpus_per_node == 0 && !cluster.value("node", Json()).contains("gpus"))
    listing.assumptions.emplace_back("each host is taken to have one GPU (set cluster.node.gpus)");
  Json own = fabric_file_in(written) != nullptr ? written : cluster;
  own.erase("from");
  for (const Json* layer : {&cluster, &implied, &own}) merge_into(merged, *layer);
  cluster = std::move(merged);
  return listing;
}

void read_explicit_fabric(Fields& fabric, std::optional<FabricListing> listing, ClusterSpec& spec) {
  if (!fabric.has("file")) {
    spec.fabric.switches = read_switch_list(fabric, spec);
    return;
  }
  const std::string path = fabric.text("file");
  if (!listing) fabric.fail("file", "expected a file's name in quotes");
  if (fabric.has("switches")) fabric.fail("switches", "give either these or \"file\"");
  fit_to_cluster(fabric, *listing, spec);
  spec.fabric.switches = std::move(listing->switches);
  for (const std::string& assumption : listing->assumptions)
    spec.fabric.assumptions.push_back(fmt::format("{}: {}", path, assumption));
}

}  // namespace gradwire
