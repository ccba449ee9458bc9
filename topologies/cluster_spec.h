#pragma once

#include <optional>
#include <string>
#include <vector>

#include "topologies/gpu.h"
#include "topologies/switch_graph.h"

namespace gradwire {

enum class Interconnect { kNvswitch, kNvlinkMesh, kNvlinkCube, kNvlinkPairs, kPcie };
enum class CpuVendor { kIntel, kAmd, kArm };
enum class Transport { kRoce, kInfiniband, kEfa, kSlingshot, kOmnipath, kTcpx, kTcpxo, kSocket, kFastSocket };
enum class Aggregation { kNone, kSwitchml, kSharp };
enum class FabricKind { kRail, kLeafSpine, kFatTree, kDragonfly, kSwitch, kMultiPlane, kExplicit };
enum class Routing { kEcmp, kAdaptive, kIdeal };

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

struct FabricSpec {
  FabricKind kind = FabricKind::kRail;
  int nodes_per_leaf = 32;
  int leaves_per_pod = 0;  // A pod is a dragonfly's group, or what one set of spines joins. 0 puts all in one.
  double oversubscription = 1;
  Routing routing = Routing::kAdaptive;
  Duration uplink_latency;               // Added one way to whatever leaves a leaf, for long cables.
  Bytes mtu{4096};                       // Payload of a full packet.
  SwitchList switches;                   // Of an explicit fabric.
  std::vector<std::string> assumptions;  // Made in reading it from a file.
};

struct Fault {
  enum class Part { kNic, kUplink, kSpine, kGpu, kNvlink, kPcie };

  Part part = Part::kNic;
  int owner = 0;      // The NIC's node, or the uplink's leaf.
  int index = 0;      // Of the NIC in its node, the uplink in its leaf, the spine, or the GPU in the cluster.
  double factor = 1;  // What is left of its speed; 0 is dead.
};

struct ClusterSpec {
  std::vector<NodeGroup> groups;  // Nodes are numbered group by group, and GPUs node by node.
  int nvlink_domain = 0;          // GPUs that NVLink joins across nodes, or 0.
  Transport transport = Transport::kRoce;
  Aggregation aggregation = Aggregation::kNone;
  FabricSpec fabric;
  std::vector<Fault> faults;
};

}  // namespace gradwire
