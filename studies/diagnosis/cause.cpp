#include "studies/diagnosis/cause.h"

#include "sim/error.h"

namespace gradwire {

Names names_of(Cause /*unused*/) {
  return {"acs-or-iommu",    "fewer-nics",       "gpudirect-off", "hash-collisions", "nvls-off",
          "other-algorithm", "oversubscription", "p2p-off",       "pcie-downgrade",  "relaxed-ordering",
          "slow-link",       "slow-nvlink",      "sockets"};
}

const char* how_to_confirm(Cause cause) {
  switch (cause) {
    case Cause::kAcsOrIommu:
      return "look for SrcValid+ under ACSCtl in sudo lspci -vvv, and for an IOMMU that translates (no iommu=pt in "
             "/proc/cmdline); on bare metal turn both off, and in a virtual machine turn ATS on in the NICs";
    case Cause::kRelaxedOrdering:
      return "run ib_write_bw -b --use_cuda, which should fill both directions; check PCI_WR_ORDERING in mlxconfig, "
             "RlxdOrd+ in lspci -vvv, and NCCL_IB_PCI_RELAXED_ORDERING";
    case Cause::kFewerNics: return "count the active ports on every host (ibstat), and check NCCL_IB_HCA";
    case Cause::kGpudirectOff:
      return "run with NCCL_DEBUG=INFO and look for GDRDMA after \"via NET\"; check nvidia-peermem and "
             "NCCL_NET_GDR_LEVEL";
    case Cause::kHashCollisions: return "repeat the run, which should vary, and raise NCCL_IB_QPS_PER_CONNECTION";
    case Cause::kNvlsOff:
      return "run with NCCL_DEBUG=INFO and look for NVLS multicast support; check the fabric manager";
    case Cause::kOtherAlgorithm:
      return "look for NCCL_ALGO and NCCL_PROTO in the job's environment and /etc/nccl.conf, or a tuner plugin; if "
             "that is "
             "intended, repeat it here with --env";
    case Cause::kOversubscription: return "run on nodes under one leaf switch: they should reach the full rate";
    case Cause::kP2pOff:
      return "run with NCCL_DEBUG=INFO and look for \"via SHM\"; check NCCL_P2P_DISABLE and nvidia-smi topo -p2p r";
    case Cause::kPcieDowngrade: return "compare LnkSta with LnkCap in lspci -vv, for each GPU and NIC";
    case Cause::kSlowLink:
      return "run pairs of hosts (gradwire diagnose --plan), then read the suspect's port rates and error counters";
    case Cause::kSlowNvlink: return "read nvidia-smi nvlink --status on every host";
    case Cause::kSockets:
      return "run with NCCL_DEBUG=INFO and look for \"Using network Socket\"; check the RDMA devices and the net "
             "plugin";
  }
  fail_precondition("the cause is known");
}

}  // namespace gradwire
