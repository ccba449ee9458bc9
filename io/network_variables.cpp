#include "io/network_variables.h"

#include <fmt/core.h>

#include "models/transport/transports.h"

namespace gradwire {

void apply_network_variables(const nccl::Settings& settings, ClusterDescription& cluster) {
  ClusterSpec& spec = cluster.spec;
  // Other transports are plugins, which NCCL_IB_DISABLE leaves alone.
  const bool disables_verbs = is_verbs(spec.transport) && settings.flag("NCCL_IB_DISABLE", false);
  const bool names_sockets = nccl::upper_case(settings.text("NCCL_NET").value_or("")) == "SOCKET";
  if (spec.transport == Transport::kSocket || !(disables_verbs || names_sockets)) return;
  cluster.warnings.push_back(
      {Warning::Code::kAdjusted,
       fmt::format(
           "{} turns {} off, so NCCL uses its own sockets, here over the same NICs; NCCL_SOCKET_IFNAME may name "
           "slower ones",
           names_sockets ? "NCCL_NET" : "NCCL_IB_DISABLE", name_of(spec.transport))});
  spec.transport = Transport::kSocket;
  if (spec.aggregation == Aggregation::kSharp) spec.aggregation = Aggregation::kNone;
}

}  // namespace gradwire
