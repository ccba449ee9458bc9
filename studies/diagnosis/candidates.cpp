#include "studies/diagnosis/candidates.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "io/catalog.h"
#include "models/transport/transports.h"

namespace gradwire {
namespace {

// So that the scenario which a user is shown is the very one that was simulated.
double to_four_digits(double value) { return std::stod(fmt::format("{:.4g}", value)); }

// Hosts differ widely in how fast and how promptly their kernels handle TCP.
Degradation scaled_sockets(double speed, double delay) {
  Degradation change;
  for (const auto& [name, constant] : default_constants().table()) {
    if (!name.starts_with("socket.") || constant.status != "fitted") continue;
    if (constant.unit == "GB/s") change.constants[std::string(name)] = constant.value * speed;
    if (constant.unit == "us") change.constants[std::string(name)] = constant.value * delay;
  }
  return change;
}

// On every node, all that crosses PCIe keeps this share of its rate.
Degradation scaled_pcie(double share) {
  Degradation change;
  for (const char* name : {"pcie.efficiency", "pcie.early_peer_efficiency", "pcie.root_port_efficiency"})
    change.constants[name] = to_four_digits(share * default_constants().at(name).value);
  return change;
}

class CandidateList {
 public:
  CandidateList(const ClusterSpec& spec, const RunShape& shape, const nccl::Settings& nccl,
                std::optional<int> nics_found)
      : spec_(spec), node_(spec.groups.front().node) {
    if (shape.nodes > 1) add_missing_nics(nics_found);
    if (shape.nodes > 1 && !is_kernel_tcp(spec.transport)) add_host_paths();
    if (shape.nodes > spec.fabric.nodes_per_leaf) add_fabric_faults();
    // Trees treat their root, node 0, unlike the others.
    for (const int node : std::set{0, shape.nodes > 2 ? shape.nodes / 2 : 0}) add_faults_of(node, shape.nodes > 1);
    add_pcie_faults();
    add_pcie_settings(shape);
    if (shape.gpus_per_node() > 1) add_node_faults();
    if (!nccl.text("NCCL_ALGO")) add_forced_methods(shape.op);
  }

  std::vector<FaultCandidate> list;

 private:
  void add_fixed(Cause cause, const ScenarioChange& change, const std::string& description) {
    list.push_back({cause, change.reconfiguration, [=](double) { return change.degradation; },
                    [=](double) { return description; }});
  }

  // `description` is a format for the share of its speed that the part keeps, in percent.
  void add_slow_part(Cause cause, Fault::Part part, int node, const char* description) {
    list.push_back({.cause = cause,
                    .degradation =
                        [=](double share) {
                          return Degradation{
                              .faults = {{.part = part, .owner = node, .factor = to_four_digits(share)}}};
                        },
                    .description = [=](double share) { return fmt::format(fmt::runtime(description), 100 * share); },
                    .severity = {0.05, 0.95}});
  }

  void add_host_paths() {
    for (const int nics : std::set{1, node_.nics}) {
      for (const double delay : {0.5, 1.0, 2.0}) {
        list.push_back(
            {.cause = Cause::kSockets,
             .reconfiguration = {.uses_sockets = true, .nics = nics},
             .degradation = [=](double speed) { return scaled_sockets(speed, delay); },
             .description =
                 [=](double) { return fmt::format("NCCL fell back to TCP sockets, on {} interface(s)", nics); },
             .severity = {0.3, 3}});
      }
    }
    const Reconfiguration off{.nccl_env = {{"NCCL_NET_GDR_LEVEL", "LOC"}}};
    add_fixed(Cause::kGpudirectOff, {off}, "GPUDirect RDMA is off, so data passes through host memory");
    list.push_back({.cause = Cause::kGpudirectOff,
                    .reconfiguration = off,
                    .degradation =
                        [](double share) {
                          return Degradation{.constants = {{"pcie.root_port_efficiency", to_four_digits(share)}}};
                        },
                    .description =
                        [](double share) {
                          return fmt::format(
                              "GPUDirect RDMA is off, and the path through host memory reaches {:.0f}% of PCIe's rate",
                              100 * share);
                        },
                    .severity = {0.03, 0.85}});
  }

  void add_missing_nics(std::optional<int> found) {
    const std::set<int> likely{1, node_.nics / 4, node_.nics / 2, node_.nics - 2, node_.nics - 1};
    for (const int left : found ? std::set{*found} : likely) {
      if (left < 1 || left >= node_.nics) continue;
      add_fixed(Cause::kFewerNics, {.reconfiguration = {.nics = left}},
                fmt::format("every node uses {} of its {} NICs", left, node_.nics));
      Degradation dead;
      for (int nic = 0; nic < node_.nics - left; ++nic)
        dead.faults.push_back({.part = Fault::Part::kNic, .index = nic, .factor = 0});
      add_fixed(Cause::kFewerNics, {.degradation = dead},
                fmt::format("one node uses {} of its {} NICs", left, node_.nics));
    }
  }

  void add_fabric_faults() {
    // An explicit fabric lists its cables, and so has no such ratio.
    if (spec_.fabric.kind != FabricKind::kExplicit) {
      list.push_back(
          {.cause = Cause::kOversubscription,
           .degradation = [](double share) { return Degradation{.oversubscription = to_four_digits(1 / share)}; },
           .description =
               [](double share) {
                 return fmt::format("the leaves' uplinks are oversubscribed {:.1f} to 1", 1 / share);
               },
           .severity = {1 / (16 * spec_.fabric.oversubscription), 1 / spec_.fabric.oversubscription}});
    }
    for (uint64_t seed = 0; seed < 6; ++seed)
      add_fixed(Cause::kHashCollisions, {.degradation = {.ecmp_seed = seed}},
                "ECMP hashes several flows onto one uplink");
  }

  void add_faults_of(int node, bool uses_nics) {
    if (uses_nics)
      add_slow_part(Cause::kSlowLink, Fault::Part::kNic, node, "one NIC or its cable runs at {:.0f}% of its rate");
    // A link trains to half, a quarter or an eighth of its lanes or speed.
    for (const int divisor : {2, 4, 8}) {
      const Fault fault{.part = Fault::Part::kPcie, .index = node * node_.gpus, .factor = 1.0 / divisor};
      add_fixed(Cause::kPcieDowngrade, {.degradation = {.faults = {fault}}},
                fmt::format("one GPU's PCIe link runs at 1/{} of its rate", divisor));
    }
  }

  void add_pcie_faults() {
    for (const int generation : {node_.pcie_gen - 1, node_.pcie_gen - 2}) {
      if (generation < 3) continue;
      add_fixed(Cause::kPcieDowngrade, {.reconfiguration = {.pcie_gen = generation}},
                fmt::format("every PCIe link runs at generation {}, not {}", generation, node_.pcie_gen));
    }
  }

  void add_slow_pcie_paths(Cause cause, const char* reason, Range shares = {0.03, 0.9}) {
    list.push_back({.cause = cause,
                    .degradation = scaled_pcie,
                    .description =
                        [=](double share) {
                          return fmt::format("{}, and GPUs' transfers reach {:.0f}% of PCIe's rate", reason,
                                             100 * share);
                        },
                    .severity = shares});
  }

  // Settings of the BIOS and the kernel, which NCCL cannot see and which are the same on every node.
  void add_pcie_settings(const RunShape& shape) {
    const bool uses_verbs = shape.nodes > 1 && is_verbs(spec_.transport);
    const bool uses_pcie_p2p = shape.gpus_per_node() > 1 && node_.interconnect == Interconnect::kPcie;
    if (node_.gpu.c2c_rate > Rate() || (!uses_verbs && !uses_pcie_p2p)) return;
    if (uses_verbs) add_slow_pcie_paths(Cause::kRelaxedOrdering, "PCIe relaxed ordering is off");
    if (node_.pcie_switches == 0)
      return add_slow_pcie_paths(Cause::kAcsOrIommu, "the IOMMU translates every transfer between devices");
    // What should turn round in a switch goes up to the CPU and down again. Each direction of the switch's one uplink
    // then carries what all the devices under it send, and what they receive. The CPU may be slower still.
    const int devices = uses_verbs
                            ? 2 * static_cast<int>(ceil_div(node_.nics / node_.ports_per_card, node_.pcie_switches))
                            : static_cast<int>(ceil_div(node_.gpus, node_.pcie_switches));
    const double share = 1.0 / std::clamp(devices, 2, 16);
    const char* reason = "ACS sends transfers between devices through the CPU and its IOMMU";
    constexpr double kEfficiencyDoubt = 1.13;  // Healthy runs seldom fill a link, so they say little of its limit.
    add_slow_pcie_paths(Cause::kAcsOrIommu, reason, {share / kEfficiencyDoubt, share * kEfficiencyDoubt});
    add_slow_pcie_paths(Cause::kAcsOrIommu, reason, {0.03, share / kEfficiencyDoubt});
    list.back().is_rare = true;
  }

  void add_forced_methods(Op op) {
    for (const std::string algorithm : {"Ring", "Tree"}) {
      if (algorithm == "Tree" && op != Op::kAllReduce) continue;
      Reconfiguration forced{.nccl_env = {{"NCCL_ALGO", algorithm}}};
      add_fixed(Cause::kOtherAlgorithm, {forced}, "NCCL ran " + algorithm + " at every size");
      forced.nccl_env.emplace_back("NCCL_PROTO", "Simple");
      add_fixed(Cause::kOtherAlgorithm, {forced}, "NCCL ran " + algorithm + " with the Simple protocol at every size");
    }
  }

  void add_node_faults() {
    const Reconfiguration no_p2p{.nccl_env = {{"NCCL_P2P_DISABLE", "1"}, {"NCCL_NVLS_ENABLE", "0"}}};
    add_fixed(Cause::kP2pOff, {no_p2p}, "the GPUs of a node talk through host memory");
    if (node_.interconnect == Interconnect::kPcie) return;
    add_slow_part(Cause::kSlowNvlink, Fault::Part::kNvlink, 0, "one GPU's NVLinks run at {:.0f}% of their rate");
    const Reconfiguration no_nvls{.nccl_env = {{"NCCL_NVLS_ENABLE", "0"}}};
    if (node_.gpu.sm_version >= 90) add_fixed(Cause::kNvlsOff, {no_nvls}, "NVLink SHARP (NVLS) is not in use");
  }

  const ClusterSpec& spec_;
  const NodeSpec& node_;
};

}  // namespace

std::vector<FaultCandidate> fault_candidates(const ClusterSpec& spec, const RunShape& shape, const nccl::Settings& nccl,
                                             std::optional<int> nics_found) {
  return CandidateList(spec, shape, nccl, nics_found).list;
}

}  // namespace gradwire
