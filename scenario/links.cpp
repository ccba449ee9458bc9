#include "scenario/links.h"

#include <fmt/core.h>

#include <cmath>

namespace gradwire {
namespace {

LinkLoad load_of(ResourceId link, double bytes, Duration time, const Cluster& cluster) {
  return {link, bytes, time > Duration() ? bytes / cluster.capacity(link).count() / in_seconds(time) : 0};
}

}  // namespace

std::vector<LinkLoad> link_loads(const std::vector<double>& link_bytes, Duration time, const Cluster& cluster) {
  std::vector<LinkLoad> loads;
  for (ResourceId link = 0; link < link_bytes.size(); ++link) {
    if (link_bytes[link] != 0) loads.push_back(load_of(link, link_bytes[link], time, cluster));
  }
  return loads;
}

std::optional<LinkLoad> busiest_link(const std::vector<double>& link_bytes, Duration time, const Cluster& cluster) {
  LinkLoad busiest;
  for (ResourceId link = 0; link < link_bytes.size(); ++link) {
    if (link_bytes[link] == 0) continue;
    const LinkLoad load = load_of(link, link_bytes[link], time, cluster);
    // Of links that differ only by rounding, the first.
    if (load.utilisation > busiest.utilisation * (1 + 1e-9)) busiest = load;
  }
  return busiest.utilisation > 0 ? std::optional(busiest) : std::nullopt;
}

double fabric_bytes(const std::vector<double>& link_bytes, const Cluster& cluster) {
  double sum = 0;
  for (int node = 0; node < cluster.node_count(); ++node) {
    for (int nic = 0; nic < cluster.node(node).spec().nics; ++nic) sum += link_bytes[cluster.nic_port({node, nic})];
  }
  return std::round(sum);
}

std::string describe(const std::optional<LinkLoad>& load, const Cluster& cluster) {
  return load ? fmt::format("{} ({:.0f}% busy)", cluster.name(load->link), 100 * load->utilisation) : "none";
}

}  // namespace gradwire
