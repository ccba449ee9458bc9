#pragma once

#include "topologies/cluster_spec.h"

namespace gradwire {

struct FabricParts {
  int64_t switches = 0;
  int64_t cables = 0;
  int64_t optics = 0;
  int radix = 0;
  int64_t spines = 0;  // Among the switches.
  int64_t cores = 0;
};

// How many switches and cables a generated fabric has. Both its links and its parts list follow from this.
//
// Each plane of each site is a section, which has leaves, spines and cores of its own. A leaf's uplinks go to its pod's
// spines in turn, `cables_per_spine` to each. Like spines of all pods share some cores, and their cables go to those in
// the same way.
struct FabricShape {
  // Throws InputError if a stated radix is too small.
  FabricShape(const FabricSpec& spec, const SitesSpec& sites_spec, int nodes, int nics, Rate port_rate,
              bool has_faulty_uplinks);

  int sections() const { return sites * planes; }
  int leaves() const { return sections() * leaves_per_section; }
  int pods() const { return sections() * pods_per_section; }
  // Of switches above the leaves.
  int tiers() const { return leaves_per_section == 1 ? 0 : (pods_per_section == 1 ? 1 : 2); }
  int pod_of(int leaf) const {
    return leaf / leaves_per_section * pods_per_section + leaf % leaves_per_section / leaves_per_pod;
  }
  int leaf_of(int site, int node_in_site, int nic) const;

  // A pod's last spine may have fewer cables than the others.
  int leaf_cables_of(int spine) const { return std::min(cables_per_spine, uplinks - spine * cables_per_spine); }
  int core_cables_of(int spine) const;
  Rate core_cable_rate(int spine) const;

  FabricParts parts() const;

  bool is_dragonfly = false;
  int radix = 0;
  int64_t ports = 0;  // Of all NICs.
  int sites = 1;
  int planes = 1;
  int rails = 1;  // Within a plane.
  int nodes_per_leaf = 1;
  int leaves_per_section = 1;
  int leaves_per_pod = 1;
  int pods_per_section = 1;

  int ports_down = 0;  // Of each leaf.
  int uplinks = 1;
  Rate uplink_rate;
  int spines = 1;  // Of each pod.
  int cables_per_spine = 1;
  double pod_uplinks = 0;  // At `pod_uplink_rate`. Where a spine's share is not whole, its cables' rate makes it up.
  Rate pod_uplink_rate;
  int cables_per_core = 1;

  // A dragonfly has these between each two leaves of a pod, and between each two pods.
  int local_cables = 0;
  Rate local_rate;
  int global_cables = 0;

 private:
  void size_clos(const FabricSpec& spec, Rate port_rate);
  void size_dragonfly(const FabricSpec& spec, Rate port_rate);
  void settle_radix(const FabricSpec& spec, int64_t needed);
};

// The leaves and cables of a dragonfly on one site. Throws InputError if they are too many to list.
SwitchList dragonfly_cabling(const FabricShape& shape, const FabricSpec& spec);

}  // namespace gradwire
