#include "topologies/cluster.h"

#include <gmock/gmock.h>

#include <set>

#include "sim/error.h"

namespace gradwire {
namespace {

constexpr Rate kPortRate = gigabits_per_second(100);

Fabric fabric_of(const FabricSpec& spec, int nodes, int nics, const std::vector<Fault>& faults = {}) {
  return {spec, nodes, nics, kPortRate, faults};
}

TEST(Fabric, RailsKeepLikeNicsOnOneSwitch) {
  const Fabric fabric = fabric_of({.kind = FabricKind::kRail, .nodes_per_leaf = 4}, 8, 8);
  EXPECT_EQ(fabric.switches_between({0, 3}, {3, 3}), 1);
  EXPECT_EQ(fabric.switches_between({0, 3}, {0, 4}), 3);
  EXPECT_EQ(fabric.switches_between({0, 3}, {4, 3}), 3);
}

TEST(Fabric, AFatTreeCrossesItsCoreOnlyBetweenPods) {
  const Fabric fabric = fabric_of({.kind = FabricKind::kFatTree, .nodes_per_leaf = 2, .leaves_per_pod = 2}, 8, 1);
  EXPECT_EQ(fabric.route({0, 0}, {1, 0}, 0).size(), 0);
  EXPECT_EQ(fabric.route({0, 0}, {2, 0}, 0).size(), 2);
  EXPECT_EQ(fabric.route({0, 0}, {4, 0}, 0).size(), 4);
}

TEST(Fabric, OversubscriptionDividesALeafsUplinks) {
  const Fabric fabric = fabric_of({.kind = FabricKind::kLeafSpine, .nodes_per_leaf = 4, .oversubscription = 2}, 8, 8);
  EXPECT_EQ(fabric.rate(*fabric.route({0, 0}, {7, 0}, 0).begin()), kPortRate * (4 * 8 / 2.0));
}

TEST(Fabric, HashesSpreadOverTheLiveSpines) {
  const FabricSpec spec{.kind = FabricKind::kLeafSpine, .radix = 8, .nodes_per_leaf = 4, .routing = Routing::kEcmp};
  // Eight leaves fill four spines.
  const Fabric fabric = fabric_of(spec, 32, 1, {{.part = Fault::Part::kSpine, .index = 2, .factor = 0}});
  std::set<ResourceId> taken;
  for (uint64_t hash = 0; hash < 100; ++hash) taken.insert(*fabric.route({0, 0}, {7, 0}, hash).begin());
  EXPECT_EQ(taken.size(), 4 - 1);
  for (const ResourceId link : taken) EXPECT_EQ(fabric.rate(link), kPortRate);
}

TEST(Fabric, CountsThePartsOfTwoTiersOf64PortSwitches) {
  constexpr int kPorts = 1024;
  const FabricParts parts = fabric_of({.kind = FabricKind::kLeafSpine, .nodes_per_leaf = 32}, kPorts, 1).parts();
  EXPECT_EQ(parts.switches, kPorts / 32 + kPorts / 64);
  EXPECT_EQ(parts.cables, 2 * kPorts);
  EXPECT_EQ(parts.optics, 4 * kPorts);
}

TEST(Fabric, AFewNodesAreNotBilledForFullLeaves) {
  EXPECT_EQ(fabric_of({}, 8, 8).parts().switches, 1);
  // Eight rails, and a cable up for each port.
  const FabricParts parts = fabric_of({}, 16, 8).parts();
  EXPECT_EQ(parts.cables, 2 * 16 * 8);
  EXPECT_EQ(parts.switches, 8 + 16 * 8 / 64);
}

TEST(Fabric, PlanesAreNotJoined) {
  const Fabric fabric = fabric_of({.kind = FabricKind::kMultiPlane, .nodes_per_leaf = 2, .leaves_per_pod = 2}, 4, 2);
  EXPECT_EQ(fabric.route({0, 1}, {3, 1}, 0).size(), 2);
  EXPECT_THROW(fabric.route({0, 0}, {3, 1}, 0), InputError);
}

TEST(Fabric, ADragonflyTakesOneCableBetweenPods) {
  const FabricSpec spec{.kind = FabricKind::kDragonfly,
                        .nodes_per_leaf = 2,
                        .leaves_per_pod = 4,
                        .routing = Routing::kEcmp,
                        .core_latency = microseconds(1)};
  const Fabric fabric = fabric_of(spec, 32, 1);
  for (uint64_t hash = 0; hash < 8; ++hash) EXPECT_LE(fabric.route({0, 0}, {31, 0}, hash).size(), 3);
  EXPECT_EQ(fabric.cable_latency({0, 0}, {31, 0}), spec.core_latency);
}

TEST(Node, DistancesFollowThePcieTree) {
  const Node node({.gpu = {.nvlinks = 12, .nvlink_rate = gigabytes_per_second(25)}, .nic_rate = kPortRate});
  EXPECT_EQ(node.pcie_distance(Device::gpu(0), Device::nic(1)), Distance::kPix);
  EXPECT_EQ(node.pcie_distance(Device::gpu(0), Device::nic(2)), Distance::kPhb);
  EXPECT_EQ(node.pcie_distance(Device::gpu(0), Device::nic(4)), Distance::kSys);
  EXPECT_EQ(node.links()[node.nvswitch_port(0)].rate, gigabytes_per_second(12 * 25));
}

TEST(Node, EveryGpuOfACubeUsesItsSixLinks) {
  const Node node({.gpu = {.nvlinks = 6, .nvlink_rate = Rate(1)}, .interconnect = Interconnect::kNvlinkCube});
  for (int from = 0; from < 8; ++from) {
    Rate sum;
    for (int to = 0; to < 8; ++to) {
      EXPECT_EQ(node.has_nvlink(from, to), node.has_nvlink(to, from));
      if (node.has_nvlink(from, to)) sum += node.links()[*node.nvlink_route(from, to).begin()].rate;
    }
    EXPECT_EQ(sum, Rate(6));
  }
}

}  // namespace
}  // namespace gradwire
