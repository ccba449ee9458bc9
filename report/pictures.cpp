#include "report/pictures.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>
#include <sstream>
#include <unordered_map>

#include "scenario/cluster_reader.h"
#include "validate/cases.h"

namespace gradwire {
namespace {

constexpr int kFabricColumns = 128;
constexpr int kMostStagesDrawn = 32;
constexpr double kTimelineResolution = 1e-3;  // Of the whole step.
constexpr size_t kMostPublishedRuns = 6;

double to_four_places(double value) { return std::round(value * 1e4) / 1e4; }

class FabricPainter {
 public:
  FabricPainter(const Cluster& cluster, const Json& links) : cluster_(cluster) {
    for (const Json& link : links) loads_[link["link"]] = link["utilisation"];
    std::map<SwitchName, std::vector<std::string>> uplinks;
    for (ResourceId link = 0; link < cluster.link_count(); ++link) {
      std::string name = cluster.name(link);
      std::istringstream words(name);
      SwitchName owner;
      words >> owner.first >> owner.second;
      if (cluster.kind(link) == LinkKind::kFabric) {
        uplinks[owner].push_back(std::move(name));
      } else {
        add_node_link(link, owner.second, name);
      }
    }
    const std::map<int, Place> leaves = leaf_places();
    for (const auto& [owner, names] : uplinks) {
      if (owner.first == "pod") {
        add_uplinks(pod_place(owner.second, leaves), names);
      } else if (leaves.contains(owner.second)) {
        add_uplinks(leaves.at(owner.second), names);
      }
    }
  }

  Json tiers() const {
    constexpr std::array kNames{"Between pods", "Leaf uplinks", "NIC ports", "PCIe and CPU links", "NVLink"};
    Json tiers = Json::array();
    for (const auto& [tier, rows] : cells_) {
      Json& drawn = tiers.emplace_back(Json{{"name", kNames.at(static_cast<size_t>(tier))}})["rows"];
      for (const auto& row : rows) {
        Json& cells = drawn.emplace_back(Json::array());
        for (const auto& [column, cell] : row.second) {
          cells.push_back({cell.from, cell.to, cell.load > 0 ? std::max(1e-4, to_four_places(cell.load)) : 0,
                           to_four_places(cell.sum / cell.links), cell.links, cell.busiest});
        }
      }
    }
    return tiers;
  }

 private:
  enum class Tier { kPod, kLeaf, kNic, kPcie, kNvlink };
  using SwitchName = std::pair<std::string, int>;

  struct Place {
    Tier tier;
    int row;
    double from;  // In nodes.
    double to;
  };
  struct Cell {
    double from = kUnlimited;
    double to = 0;
    double load = -1;
    double sum = 0;
    int links = 0;
    std::string busiest;
  };

  // A leaf spans its nodes, in the row of the first NIC that it serves, so that each rail is a row.
  std::map<int, Place> leaf_places() const {
    std::map<int, Place> places;
    for (int node = 0; node < cluster_.node_count(); ++node) {
      for (int nic = 0; nic < cluster_.node(node).spec().nics; ++nic) {
        const int leaf = cluster_.fabric().leaf_of({node, nic});
        places.try_emplace(leaf, Place{Tier::kLeaf, nic, 1.0 * node, 0}).first->second.to = node + 1;
      }
    }
    return places;
  }

  Place pod_place(int pod, const std::map<int, Place>& leaves) const {
    const int size = cluster_.fabric().spec().leaves_per_pod;
    Place place{Tier::kPod, std::numeric_limits<int>::max(), cluster_.node_count() - 1.0, 0};
    for (auto leaf = leaves.lower_bound(pod * size); leaf != leaves.lower_bound((pod + 1) * size); ++leaf) {
      place = {Tier::kPod, std::min(place.row, leaf->second.row), std::min(place.from, leaf->second.from),
               std::max(place.to, leaf->second.to)};
    }
    return place;
  }

  // A switch's cables, each a pair of links, share out its width.
  void add_uplinks(const Place& whole, const std::vector<std::string>& names) {
    const double width = 2 * (whole.to - whole.from) / names.size();
    for (size_t link = 0; link < names.size(); ++link) {
      const size_t cable = link / 2;
      add({whole.tier, whole.row, whole.from + width * cable, whole.from + width * (cable + 1)}, names[link]);
    }
  }

  void add_node_link(ResourceId link, int node, const std::string& name) {
    Place place{cluster_.kind(link) == LinkKind::kNvlink ? Tier::kNvlink : Tier::kPcie, 0, 1.0 * node, node + 1.0};
    if (cluster_.kind(link) == LinkKind::kNic) {
      place.tier = Tier::kNic;
      place.row = static_cast<int>(link - cluster_.nic_port({node, 0})) / 2;
    }
    add(place, name);
  }

  void add(const Place& place, const std::string& name) {
    const double column_width = std::exp2(std::ceil(std::log2(1.0 * cluster_.node_count() / kFabricColumns)));
    Cell& cell = cells_[place.tier][place.row][static_cast<int>(place.from / column_width + 1e-9)];
    const auto found = loads_.find(name);
    const double load = found == loads_.end() ? 0 : found->second;
    if (load > cell.load) cell.load = load, cell.busiest = name;
    cell.from = std::min(cell.from, place.from);
    cell.to = std::max(cell.to, place.to);
    cell.sum += load;
    ++cell.links;
  }

  const Cluster& cluster_;
  std::unordered_map<std::string, double> loads_;
  std::map<Tier, std::map<int, std::map<int, Cell>>> cells_;  // By tier, row and column.
};

struct DrawnSpan {
  double from;
  double to;
  std::string first;  // The names of the first and last pieces of work in it.
  std::string last;
};

// A pass is named by a letter and its micro-batch, as in "F12".
std::string span_kind(const std::string& part, const std::string& name) {
  if (part != "compute" || name.size() < 2 || std::isdigit(static_cast<unsigned char>(name[1])) == 0) return part;
  return name[0] == 'F' ? "forward" : name[0] == 'B' ? "backward" : name[0] == 'W' ? "weight gradients" : part;
}

Json joined_spans(std::vector<DrawnSpan> spans, double resolution) {
  std::ranges::stable_sort(spans, {}, &DrawnSpan::from);
  std::vector<DrawnSpan> joined;
  for (DrawnSpan& span : spans) {
    DrawnSpan* before = joined.empty() ? nullptr : &joined.back();
    const bool is_near = before != nullptr && span.from - before->to < resolution / 2;
    if (is_near && (before->last == span.first || before->to - before->from < resolution)) {
      before->to = std::max(before->to, span.to);
      before->last = span.last;
    } else {
      joined.push_back(std::move(span));
    }
  }
  Json list = Json::array();
  for (const auto& [from, to, first, last] : joined) {
    list.push_back(
        {std::round(from) / 1e6, std::round(to) / 1e6, first == last ? first : fmt::format("{} to {}", first, last)});
  }
  return list;
}

// All that decides whether two runs can be laid over each other. One node's network does not matter.
std::string hardware_signature(const ClusterSpec& cluster, const Json& collective) {
  const NodeSpec& node = cluster.groups.front().node;
  const int nodes = collective.value("nodes", cluster.groups.front().count);
  std::string signature =
      fmt::format("{} {} {} {} {} {}", collective.value("op", "all_reduce"), cluster.groups.size(), nodes,
                  collective.value("gpus_per_node", node.gpus), node.gpu.name, static_cast<int>(node.interconnect));
  if (nodes == 1) return signature;
  return signature + fmt::format(" {} {} {} {} {}", node.nics, node.nic_rate.count(),
                                 static_cast<int>(cluster.transport), static_cast<int>(cluster.aggregation),
                                 cluster.nvlink_domain);
}

Json published_run(const Case& measured, double bus_factor) {
  std::string name = measured.id;
  const Json nccl = measured.scenario->value("nccl", Json::object());
  for (const char* variable : {"NCCL_ALGO", "NCCL_PROTO"}) {
    if (nccl.contains("env") && nccl["env"].contains(variable)) name += " " + nccl["env"][variable].dump();
  }
  Json points = Json::array();
  for (size_t i = 0; i < measured.sizes.size(); ++i) {
    points.push_back({measured.sizes[i], measured.times[i], bus_factor * measured.sizes[i] / measured.times[i] / 1e9});
  }
  return {{"name", name}, {"points", std::move(points)}};
}

}  // namespace

Json fabric_picture(const Json& result) {
  const Cluster cluster(cluster_spec_of(result["scenario"]["cluster"]));
  const Json& links = result["links"];
  const auto busiest = std::max_element(links.begin(), links.end(), [](const Json& a, const Json& b) {
    return to_four_places(a["utilisation"]) < to_four_places(b["utilisation"]);
  });
  return {{"nodes", cluster.node_count()},
          {"busiest", links.empty() ? Json() : *busiest},
          {"tiers", FabricPainter(cluster, links).tiers()}};
}

Json timeline_picture(const Json& trace, int ranks, int stages) {
  struct DrawnRank {
    int rank = 0;
    std::map<std::pair<bool, std::string>, std::vector<DrawnSpan>> tracks;  // By whether on the main stream, and kind.
  };
  std::map<int, DrawnRank> by_stage;
  double end = 0;
  for (const Json& event : trace["traceEvents"]) {
    if (event["ph"].get_ref<const std::string&>() != "X") continue;
    const int rank = event["pid"].get<int>() - 1;
    const int stage = rank / (ranks / stages);
    const double from = event["ts"];
    const double to = from + event["dur"].get<double>();
    end = std::max(end, to);
    if (stage % ceil_div(stages, kMostStagesDrawn) != 0) continue;
    DrawnRank& drawn = by_stage.try_emplace(stage, DrawnRank{rank}).first->second;
    if (drawn.rank != rank) continue;
    const std::string name = event["name"];
    drawn.tracks[{event["tid"].get<int>() % 100 == 0, span_kind(event["cat"], name)}].push_back({from, to, name, name});
  }
  Json drawn_ranks = Json::array();
  for (auto& [stage, drawn] : by_stage) {
    Json tracks = Json::array();
    for (auto& [key, spans] : drawn.tracks) {
      tracks.push_back({{"kind", key.second},
                        {"is_main", key.first},
                        {"spans", joined_spans(std::move(spans), end * kTimelineResolution)}});
    }
    drawn_ranks.push_back({{"name", stages > 1 ? fmt::format("stage {}", stage) : "GPU"},
                           {"rank", drawn.rank},
                           {"tracks", std::move(tracks)}});
  }
  return {{"end_s", end / 1e6}, {"ranks", std::move(drawn_ranks)}};
}

Json published_runs(const Json& result) {
  const Json& scenario = result["scenario"];
  const std::string wanted = hardware_signature(cluster_spec_of(scenario["cluster"]), scenario["collective"]);
  double bus_factor = 0;
  for (const Json& point : result["collective"]["points"]) {
    if (point["algbw_GBps"] > 0) bus_factor = point["busbw_GBps"].get<double>() / point["algbw_GBps"].get<double>();
  }
  Json runs = Json::array();
  for (const Case& measured : load_cases({.kinds = {"collectives"}})) {
    const Json& other = *measured.scenario;
    if (bus_factor == 0 || runs.size() == kMostPublishedRuns) break;
    if (hardware_signature(cluster_spec_of(other["cluster"]), other["collective"]) == wanted)
      runs.push_back(published_run(measured, bus_factor));
  }
  return runs;
}

}  // namespace gradwire
