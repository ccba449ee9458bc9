#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "topologies/cluster_spec.h"

// Readers of other tools' descriptions of hardware. Each takes UTF-8 and throws InputError, naming `origin`.
namespace gradwire {

// What a file says about one node. A zero or an empty name stands for what it does not say.
struct NodeListing {
  enum class Kind { kCpu, kSwitch, kGpu, kNic };
  struct Port {
    std::string name;
    Rate rate;
  };
  struct Part {
    Kind kind = Kind::kCpu;
    int parent = -1;  // An earlier part.
    std::string name;
    int generation = 0;  // Of its PCIe link to the parent.
    int lanes = 0;
    int order = 0;  // Among its kind.
    std::vector<Port> ports;
  };

  std::vector<Part> parts;
  std::string gpu;  // A preset's name.
  bool gpu_is_guess = true;
  std::optional<CpuVendor> cpu;
  std::optional<Interconnect> interconnect;
  int nvswitch_links = 0;           // Of each GPU.
  std::vector<int> direct_nvlinks;  // [from * gpus + to], without NVSwitch.
  bool gpu_direct = true;
  bool has_only_sockets = false;  // Its ports are the kernel's interfaces, as NCCL lists them when it finds no RDMA.
  std::vector<std::string> assumptions;
};

inline constexpr int kMostListedGpus = 128;
inline constexpr size_t kMostListedParts = 1024;

// Tells the format from the content.
NodeListing read_node_listing(std::string_view text, const std::string& origin);
NodeListing read_nccl_xml(std::string_view text, const std::string& origin);
NodeListing read_smi_matrix(std::string_view text, const std::string& origin);

// Sets `interconnect` and `direct_nvlinks` from the number of NVLinks between each two GPUs.
void set_direct_nvlinks(NodeListing& listing, std::vector<int> counts, int gpus);

// What SimAI's or HPCC's topology text says.
struct FabricListing {
  SwitchList switches;
  std::vector<std::vector<Rate>> port_rates;  // By node, then by NIC.
  int gpus_per_node = 0;                      // 0 in HPCC's, which has hosts.
  std::string gpu;
  std::vector<std::string> assumptions;
};

FabricListing read_ns3_topology(std::string_view text, const std::string& origin);

}  // namespace gradwire
