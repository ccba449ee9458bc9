#include "studies/diagnosis/clues.h"

#include <fmt/core.h>

#include <algorithm>

#include "models/transport/transports.h"
#include "studies/measurements/points.h"

namespace gradwire {
namespace {

// Whether bandwidth falls by a third or more across the large band.
bool slows_with_size(const Case& measured) {
  std::vector<double> paces;
  for (size_t i = 0; i < measured.sizes.size(); ++i) {
    if (band_of(measured.sizes[i]) == kLargeBand) paces.push_back(measured.times[i] / measured.sizes[i]);
  }
  const auto third = static_cast<std::ptrdiff_t>(paces.size() / 3);
  return third >= 2 &&
         median_of({paces.end() - third, paces.end()}) > 1.5 * median_of({paces.begin(), paces.begin() + third});
}

std::string setting_in(const LogRun& log, const char* name) { return log.env.contains(name) ? log.env.at(name) : ""; }

void read_node_clues(const LogRun& log, const NodeSpec& node, Clues& clues) {
  if (setting_in(log, "NCCL_P2P_DISABLE") == "1") clues.prove("NCCL_P2P_DISABLE is set", Cause::kP2pOff);
  if (log.uses_shared_memory && node.interconnect == Interconnect::kNvswitch)
    clues.prove("NCCL says that it joins GPUs through shared memory, not NVLink", Cause::kP2pOff);
  // It costs little, so it may well not be why a run is slow.
  if (log.lacks_nvls && node.interconnect == Interconnect::kNvswitch && node.gpu.sm_version >= 90)
    clues.hint("NCCL says that NVLS is not available", {Cause::kNvlsOff}, -kHintCost);
  for (const auto& [rank, place] : log.places) {
    const bool is_narrow = place.pcie_lanes > 0 && place.pcie_lanes < 16;
    const bool is_older = place.pcie_gen > 0 && place.pcie_gen < std::min(node.pcie_gen, node.gpu.pcie_gen);
    if (node.gpu.c2c_rate > Rate() || (!is_narrow && !is_older)) continue;
    clues.prove(fmt::format("{}'s GPU {} has PCIe {} x{}", place.host, place.bus, place.pcie_gen, place.pcie_lanes),
                Cause::kPcieDowngrade);
    break;
  }
}

void read_verbs_clues(const MeasuredRun& run, const NodeSpec& node, Clues& clues) {
  const LogRun& log = run.log;
  // A few GPUs of a node have no use for all its NICs.
  const int wanted = static_cast<int>(ceil_div(int64_t{node.nics} * run.shape.gpus_per_node(), node.gpus));
  if (log.rdma_ports && *log.rdma_ports < wanted) {
    clues.prove(fmt::format("NCCL found {} of a node's {} NICs", *log.rdma_ports, node.nics), Cause::kFewerNics);
    clues.nics = log.rdma_ports;
  } else if (log.rdma_ports >= node.nics) {
    // It may still use fewer, or count a management port.
    clues.hint(fmt::format("NCCL found {} NICs or more on each host", node.nics), {Cause::kFewerNics}, kHintCost);
  }
  if (log.relaxed_ordering == false || setting_in(log, "NCCL_IB_PCI_RELAXED_ORDERING") == "0")
    clues.hint("NCCL does not ask for relaxed ordering", {Cause::kRelaxedOrdering}, -2 * kHintCost);
}

void read_network_clues(const MeasuredRun& run, const ClusterSpec& spec, Clues& clues) {
  const LogRun& log = run.log;
  const NodeSpec& node = spec.groups.front().node;
  if (log.network == "Socket" || (log.network.empty() && setting_in(log, "NCCL_IB_DISABLE") == "1"))
    return clues.prove("NCCL says that it uses sockets", Cause::kSockets);
  if (!log.network.empty()) clues.rule_out("NCCL's network is " + log.network + ", not sockets", Cause::kSockets);
  if (is_verbs(spec.transport)) read_verbs_clues(run, node, clues);
  if (log.gpu_direct == true) return clues.rule_out("NCCL says that it uses GPUDirect", Cause::kGpudirectOff);
  if (log.gpu_direct == false && node.gpu_direct) {
    // Without it, nothing passes from device to device for ACS to redirect.
    clues.ruled_out.insert(Cause::kAcsOrIommu);
    return clues.prove("NCCL says that it does not use GPUDirect", Cause::kGpudirectOff);
  }
  if (needs_gpu_direct_setting(spec) && setting_in(log, "NCCL_NET_GDR_LEVEL").empty())
    clues.hint("without PCIe switches, NCCL uses GPUDirect only if NCCL_NET_GDR_LEVEL says so", {Cause::kGpudirectOff},
               -kHintCost);
  if (slows_with_size(run.measured))
    clues.hint("bandwidth falls as sizes grow, which a host's memory can cause and a link's rate cannot",
               {Cause::kGpudirectOff, Cause::kSockets}, -kHintCost);
}

}  // namespace

void Clues::hint(const std::string& sentence, const std::vector<Cause>& causes, double cost) {
  if (std::ranges::count(sentences, sentence) > 0) return;
  sentences.push_back(sentence);
  for (const Cause cause : causes) costs[cause] += cost;
}

void Clues::prove(const std::string& sentence, Cause cause) {
  hint(sentence, {}, 0);
  proven.insert(cause);
}

void Clues::rule_out(const std::string& sentence, Cause cause) {
  hint(sentence, {}, 0);
  ruled_out.insert(cause);
}

Clues clues_in(const std::vector<MeasuredRun>& runs, const ClusterSpec& spec) {
  const NodeSpec& node = spec.groups.front().node;
  // An NVLink that fails usually stops the job, so a slow one is the rarer reading of a slow run. Strict ordering is
  // rarer too, and mostly reported on AMD's CPUs.
  Clues clues{.costs = {{Cause::kSlowNvlink, kHintCost},
                        {Cause::kRelaxedOrdering, node.cpu == CpuVendor::kAmd ? kHintCost : 1.5 * kHintCost}}};
  for (const MeasuredRun& run : runs) {
    read_node_clues(run.log, node, clues);
    if (run.shape.nodes > 1 && !is_kernel_tcp(spec.transport)) read_network_clues(run, spec, clues);
  }
  return clues;
}

bool needs_gpu_direct_setting(const ClusterSpec& spec) {
  return is_verbs(spec.transport) && spec.groups.front().node.pcie_switches == 0;
}

}  // namespace gradwire
