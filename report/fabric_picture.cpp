#include "report/fabric_picture.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>

#include "io/result_writer.h"

namespace gradwire {
namespace {

constexpr int kFabricColumns = 128;

double to_four_places(double value) { return std::round(value * 1e4) / 1e4; }

class FabricPainter {
 public:
  FabricPainter(const Cluster& cluster, const std::vector<LinkLoad>& links)
      : cluster_(cluster), loads_(cluster.link_count()) {
    for (const LinkLoad& load : links) loads_[load.link] = load.utilisation;
    for (ResourceId link = 0; link < cluster.first_fabric_link(); ++link) add_node_link(link);
    std::map<LinkOwner, std::vector<ResourceId>> uplinks;
    for (ResourceId link = cluster.first_fabric_link(); link < cluster.link_count(); ++link)
      uplinks[cluster.fabric().owner_of(link - cluster.first_fabric_link())].push_back(link);
    const std::map<int, Place> leaves = leaf_places();
    for (const auto& [owner, owned] : uplinks) {
      if (owner.tier == LinkOwner::Tier::kSite) {
        const double nodes = 1.0 * cluster.node_count() / cluster.spec().sites.count;
        add_uplinks({Tier::kSite, 0, nodes * (owner.number + 0.5), nodes * (owner.number + 1.5)}, owned);
      } else if (owner.tier == LinkOwner::Tier::kPod) {
        add_uplinks(pod_place(owner.number, leaves), owned);
      } else if (leaves.contains(owner.number)) {
        add_uplinks(leaves.at(owner.number), owned);
      }
    }
  }

  Json tiers() const {
    constexpr std::array kNames{"Between sites", "Between pods",       "Leaf uplinks",
                                "NIC ports",     "PCIe and CPU links", "NVLink"};
    Json tiers = Json::array();
    for (const auto& [tier, rows] : cells_) {
      Json& drawn = tiers.emplace_back(Json{{"name", kNames.at(static_cast<size_t>(tier))}})["rows"];
      for (const auto& row : rows) {
        Json& cells = drawn.emplace_back(Json::array());
        for (const auto& [column, cell] : row.second) {
          cells.push_back({cell.from, cell.to, cell.load > 0 ? std::max(1e-4, to_four_places(cell.load)) : 0,
                           to_four_places(cell.sum / cell.links), cell.links, cluster_.name(cell.busiest)});
        }
      }
    }
    return tiers;
  }

 private:
  enum class Tier { kSite, kPod, kLeaf, kNic, kPcie, kNvlink };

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
    ResourceId busiest = 0;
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
    Place place{Tier::kPod, std::numeric_limits<int>::max(), cluster_.node_count() - 1.0, 0};
    for (const auto& [leaf, own] : leaves) {
      if (cluster_.fabric().pod_of(leaf) != pod) continue;
      place = {Tier::kPod, std::min(place.row, own.row), std::min(place.from, own.from), std::max(place.to, own.to)};
    }
    return place;
  }

  // A switch's cables, each a pair of links, share out its width.
  void add_uplinks(const Place& whole, const std::vector<ResourceId>& links) {
    const double width = 2 * (whole.to - whole.from) / links.size();
    for (size_t link = 0; link < links.size(); ++link) {
      const size_t cable = link / 2;
      add({whole.tier, whole.row, whole.from + width * cable, whole.from + width * (cable + 1)}, links[link]);
    }
  }

  void add_node_link(ResourceId link) {
    const int node = cluster_.owner_of(link);
    Place place{cluster_.kind(link) == LinkKind::kNvlink ? Tier::kNvlink : Tier::kPcie, 0, 1.0 * node, node + 1.0};
    if (cluster_.kind(link) == LinkKind::kNic) {
      place.tier = Tier::kNic;
      place.row = static_cast<int>(link - cluster_.nic_port({node, 0})) / 2;
    }
    add(place, link);
  }

  void add(const Place& place, ResourceId link) {
    const double column_width = std::exp2(std::ceil(std::log2(1.0 * cluster_.node_count() / kFabricColumns)));
    Cell& cell = cells_[place.tier][place.row][static_cast<int>(place.from / column_width + 1e-9)];
    const double load = loads_[link];
    if (load > cell.load) cell.load = load, cell.busiest = link;
    cell.from = std::min(cell.from, place.from);
    cell.to = std::max(cell.to, place.to);
    cell.sum += load;
    ++cell.links;
  }

  const Cluster& cluster_;
  std::vector<double> loads_;                                 // By link.
  std::map<Tier, std::map<int, std::map<int, Cell>>> cells_;  // By tier, row and column.
};

}  // namespace

Json fabric_picture(const std::vector<LinkLoad>& links, const Cluster& cluster) {
  const auto busiest =
      std::ranges::max_element(links, {}, [](const LinkLoad& load) { return to_four_places(load.utilisation); });
  return {{"nodes", cluster.node_count()},
          {"busiest", links.empty() ? Json() : to_json(*busiest, cluster)},
          {"tiers", FabricPainter(cluster, links).tiers()}};
}

}  // namespace gradwire
