#pragma once

#include <optional>
#include <string>
#include <vector>

#include "topologies/gpu.h"
#include "topologies/switch_list.h"

namespace gradwire {

enum class Interconnect { kNvswitch, kNvlinkMesh, kNvlinkCube, kNvlinkPairs, kPcie };
enum class CpuVendor { kIntel, kAmd, kArm };
enum class Transport { kRoce, kInfiniband, kEfa, kSlingshot, kOmnipath, kTcpx, kTcpxo, kSocket, kFastSocket };
enum class Aggregation { kNone, kSwitchml, kSharp };
enum class FabricKind { kRail, kLeafSpine, kFatTree, kDragonfly, kSwitch, kMultiPlane, kExplicit };
enum class Routing { kEcmp, kAdaptive, kIdeal, kSpray };

struct PcieSlot {
  int parent = 0;  // The CPU sockets are numbered first, and then the switches.
  int generation = 4;
  int lanes = 16;
};

// A node's devices one by one.
struct NodeWiring {
  std::vector<PcieSlot> switches;  // Each after its parent.
  std::vector<PcieSlot> gpus;
  std::vector<PcieSlot> cards;
  std::vector<int> card_of_port;
  std::vector<std::string> port_names;  // If they are known.
  std::vector<int> direct_nvlinks;      // [from * gpus + to]; empty for the interconnect's usual ones.
};

// Without `wiring`, GPUs and NIC cards are spread evenly over the PCIe switches, and those over the CPU sockets.
struct NodeSpec {
  Gpu gpu;
  int gpus = 8;
  Interconnect interconnect = Interconnect::kNvswitch;
  int nics = 8;  // Ports.
  Rate nic_rate;
  int ports_per_card = 1;  // Ports that share one PCIe x16 slot.
  int pcie_gen = 4;
  int pcie_switches = 4;  // With none, every device sits straight on a CPU.
  int sockets = 2;
  CpuVendor cpu = CpuVendor::kIntel;
  Rate proxy_rate;         // With kernel TCP, what each GPU's proxy thread can copy, sending and receiving together.
  Rate cores_rate;         // Likewise, what all its cores can.
  bool gpu_direct = true;  // NICs can reach GPU memory.
  std::optional<NodeWiring> wiring;
  std::vector<std::string> assumptions;  // Made in reading it from a file.
};

struct NodeGroup {
  NodeSpec node;
  int count = 1;
  std::optional<Dollars> price_per_node_hour;
};

// A share of every full link, for the jobs that are put in it.
struct TrafficClass {
  std::string name;
  double weight = 1;
};

struct FabricSpec {
  static constexpr int kUsualRadix = 64;

  FabricKind kind = FabricKind::kRail;
  std::optional<int> radix;  // Ports of every switch. Unless it is given, as many as the shape needs.
  int nodes_per_leaf = 32;
  int leaves_per_pod = 0;  // A pod is a dragonfly's group, or what one set of spines joins. 0 puts all in one.
  double oversubscription = 1;
  double core_oversubscription = 1;
  Routing routing = Routing::kAdaptive;
  Duration uplink_latency;  // Added one way to whatever leaves a leaf, for long cables.
  Duration core_latency;    // Likewise, to whatever leaves a pod.
  Bytes mtu{4096};          // Payload of a full packet.
  std::vector<TrafficClass> traffic_classes;
  SwitchList switches;                   // Of an explicit fabric.
  std::vector<std::string> assumptions;  // Made in reading it from a file.

  // Whether flows can fill a healthy link between switches before they fill their NICs.
  bool is_contended() const { return routing == Routing::kEcmp || oversubscription > 1 || core_oversubscription > 1; }
};

// Data centres, each with a fabric of its own, and a long link between each two.
struct SitesSpec {
  int count = 1;
  Duration round_trip;
  Rate rate;  // Each way.

  int site_of(int node, int nodes) const { return static_cast<int>(int64_t{node} * count / nodes); }
};

struct Fault {
  enum class Part { kNic, kUplink, kSpine, kGpu, kNvlink, kPcie };

  Part part = Part::kNic;
  int owner = 0;      // The NIC's node, or the uplink's leaf.
  int index = 0;      // Of the NIC in its node, the uplink in its leaf, the spine, or the GPU in the cluster.
  double factor = 1;  // What is left of its speed; 0 is dead.

  bool is_between_switches() const { return part == Part::kUplink || part == Part::kSpine; }
};

struct ClusterSpec {
  std::vector<NodeGroup> groups;  // Nodes are numbered group by group, and GPUs node by node.
  int nvlink_domain = 0;          // GPUs that NVLink joins across nodes, or 0.
  Transport transport = Transport::kRoce;
  Aggregation aggregation = Aggregation::kNone;
  FabricSpec fabric;
  SitesSpec sites;
  std::vector<Fault> faults;

  int node_count() const {
    int nodes = 0;
    for (const NodeGroup& group : groups) nodes += group.count;
    return nodes;
  }
};

}  // namespace gradwire
