#include "models/nccl/plugins.h"

// AWS's figures are those of aws-ofi-nccl's platform-aws.cpp, which tells instance types apart by name. Here the GPU
// and the NIC's rate do.
namespace gradwire::nccl {
namespace {

bool is_efa(const Cluster& cluster) { return cluster.spec().transport == Transport::kEfa; }
bool is_p3dn(const Cluster& cluster, GpuId gpu) { return is_efa(cluster) && cluster.gpu(gpu).sm_version == 70; }

}  // namespace

Settings with_plugin_defaults(Settings settings, const Cluster& cluster) {
  const bool is_tcpx = cluster.spec().transport == Transport::kTcpx;
  // The plugins that served older releases left these alone.
  if ((is_efa(cluster) && settings.since(18)) || is_tcpx) {
    settings.set_default("NCCL_BUFFSIZE", "8388608");
    settings.set_default("NCCL_P2P_NET_CHUNKSIZE", "524288");
  }
  return settings;
}

double declared_latency_us(const Cluster& cluster, GpuId gpu) {
  if (!is_efa(cluster)) return 0;
  if (is_p3dn(cluster, gpu)) return 150;
  const bool is_p5en_or_later = cluster.gpu(gpu).sm_version >= 90 &&
                                cluster.node(cluster.node_of(gpu)).spec().nic_rate >= gigabits_per_second(200);
  return is_p5en_or_later ? 35 : 75;
}

int devices_per_nic(const Cluster& cluster, GpuId gpu) { return is_p3dn(cluster, gpu) ? 4 : 1; }

bool has_plugin_tuner(const Cluster& cluster, const Settings& settings, const Communicator& comm) {
  return is_efa(cluster) && comm.sm_version >= 90 && comm.nodes() > 2 && settings.since(19) &&
         !settings.text("NCCL_ALGO") && !settings.text("NCCL_PROTO");
}

}  // namespace gradwire::nccl
