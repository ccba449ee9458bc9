#include "scenario/links.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

namespace gradwire {
namespace {

double utilisation(double bytes, Rate capacity, Duration time) {
  return time > Duration() ? bytes / capacity.count() / in_seconds(time) : 0;
}

}  // namespace

Json link_table(const std::vector<double>& link_bytes, Duration time, const Cluster& cluster) {
  Json table = Json::array();
  for (ResourceId link = 0; link < link_bytes.size(); ++link) {
    if (link_bytes[link] == 0) continue;
    table.push_back({{"link", cluster.name(link)},
                     {"capacity_GBps", in_gigabytes_per_second(cluster.capacity(link))},
                     {"bytes", std::round(link_bytes[link])},
                     {"utilisation", utilisation(link_bytes[link], cluster.capacity(link), time)}});
  }
  return table;
}

std::string busiest_link(const JobResult& result, const Cluster& cluster) {
  std::pair<double, ResourceId> busiest;
  for (ResourceId link = 0; link < result.link_bytes.size(); ++link) {
    if (result.link_bytes[link] == 0) continue;
    const double share = utilisation(result.link_bytes[link], cluster.capacity(link), result.time);
    if (share > busiest.first * (1 + 1e-9)) busiest = {share, link};
  }
  return busiest.first == 0 ? "none"
                            : fmt::format("{} ({:.0f}% busy)", cluster.name(busiest.second), 100 * busiest.first);
}

double fabric_bytes(const std::vector<double>& link_bytes, const Cluster& cluster) {
  double sum = 0;
  for (int node = 0; node < cluster.node_count(); ++node) {
    for (int nic = 0; nic < cluster.node(node).spec().nics; ++nic) sum += link_bytes[cluster.nic_port({node, nic})];
  }
  return std::round(sum);
}

}  // namespace gradwire
