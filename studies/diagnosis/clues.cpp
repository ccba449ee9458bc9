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

void read_clues(const MeasuredRun& run, const ClusterSpec& spec, Clues& clues) {
  const LogRun& log = run.log;
  const auto setting = [&](const char* name) { return log.env.contains(name) ? log.env.at(name) : ""; };
  if (setting("NCCL_P2P_DISABLE") == "1") clues.add("NCCL_P2P_DISABLE is set", {Cause::kP2pOff}, -kProofCost);
  const NodeSpec& node = spec.groups.front().node;
  for (const auto& [rank, place] : log.places) {
    const bool is_narrow = place.pcie_lanes > 0 && place.pcie_lanes < 16;
    const bool is_older = place.pcie_gen > 0 && place.pcie_gen < std::min(node.pcie_gen, node.gpu.pcie_gen);
    if (node.gpu.c2c_rate > Rate() || (!is_narrow && !is_older)) continue;
    clues.add(fmt::format("{}'s GPU {} has PCIe {} x{}", place.host, place.bus, place.pcie_gen, place.pcie_lanes),
              {Cause::kPcieDowngrade}, -kProofCost);
    break;
  }
  if (run.shape.nodes == 1 || is_kernel_tcp(spec.transport)) return;
  if (log.network == "Socket" || setting("NCCL_IB_DISABLE") == "1")
    return clues.add("NCCL says that it uses sockets", {Cause::kSockets}, -kProofCost);
  if (!log.network.empty())
    clues.add("NCCL's network is " + log.network + ", not sockets", {Cause::kSockets}, kProofCost);
  if (log.gpu_direct == true) return clues.add("NCCL says that it uses GPUDirect", {Cause::kGpudirectOff}, kProofCost);
  if (log.gpu_direct == false)
    return clues.add("NCCL says that it does not use GPUDirect", {Cause::kGpudirectOff}, -kProofCost);
  if (needs_gpu_direct_setting(spec) && setting("NCCL_NET_GDR_LEVEL").empty())
    clues.add("without PCIe switches, NCCL uses GPUDirect only if NCCL_NET_GDR_LEVEL says so", {Cause::kGpudirectOff},
              -kHintCost);
  if (slows_with_size(run.measured))
    clues.add("bandwidth falls as sizes grow, which a host's memory can cause and a link's rate cannot",
              {Cause::kGpudirectOff, Cause::kSockets}, -kHintCost);
}

}  // namespace

void Clues::add(const std::string& sentence, const std::vector<Cause>& causes, double cost) {
  if (std::ranges::count(sentences, sentence) > 0) return;
  sentences.push_back(sentence);
  for (const Cause cause : causes) costs[cause] += cost;
}

Clues clues_in(const std::vector<MeasuredRun>& runs, const ClusterSpec& spec) {
  // An NVLink that fails usually stops the job, so a slow one is the rarer reading of a slow run.
  Clues clues{.costs = {{Cause::kSlowNvlink, kHintCost}}};
  for (const MeasuredRun& run : runs) read_clues(run, spec, clues);
  return clues;
}

bool needs_gpu_direct_setting(const ClusterSpec& spec) {
  return is_verbs(spec.transport) && spec.groups.front().node.pcie_switches == 0;
}

}  // namespace gradwire
