#include "models/nccl/layout.h"

#include "models/nccl/chunking.h"

namespace gradwire::nccl {
namespace {

std::string constant_of(Protocol protocol, const char* quantity) {
  constexpr std::array kPrefixes{"nccl.ll.", "nccl.ll128.", "nccl.simple."};
  return std::string(kPrefixes.at(static_cast<size_t>(protocol))) + quantity;
}

}  // namespace

Layout::Layout(const Hardware& hardware, const Communicator& communicator, Op operation, Choice chosen)
    : comm(communicator),
      op(operation),
      choice(chosen),
      hardware_(hardware),
      builder_(hardware.cluster),
      window_(window_for(op, choice.method)),
      step_overhead_(
          constants().duration(choice.method.algorithm == Algorithm::kP2p && choice.method.protocol == Protocol::kSimple
                                   ? "nccl.p2p.step"
                                   : constant_of(choice.method.protocol, "step"))),
      block_rates_(hardware.cluster.spec().groups.size()) {}

Traffic Layout::traffic(int channel) const {
  constexpr std::array kInflation{2.0, 128.0 / 120, 1.0};
  const Protocol protocol = choice.method.protocol;
  return {kInflation.at(static_cast<size_t>(protocol)), protocol != Protocol::kSimple, channel,
          choice.method.algorithm == Algorithm::kP2p ? choice.channels : 1};
}

ConnectionId Layout::connect_inside(GpuId from, GpuId to) {
  const auto [first, is_new] = first_inside_.try_emplace({from, to}, wiring().connections.size());
  if (!is_new) return builder_.duplicate(first->second);
  transports().local_path(from, to, traffic(0), path_);
  return connect(path_);
}

ConnectionId Layout::connect_across(const Endpoint& from, const Endpoint& to, int channel) {
  transports().network_path(from, to, traffic(channel), path_);
  return connect(path_);
}

Rate Layout::block_rate(GpuId gpu) {
  Rate& rate = block_rates_[cluster().group_of(cluster().node_of(gpu))];
  if (rate == Rate()) {
    rate = constants().rate("nccl." + cluster().gpu(gpu).architecture + ".block_rate");
    const Protocol protocol = choice.method.protocol;
    if (protocol != Protocol::kSimple) rate = rate * constants().number(constant_of(protocol, "block_share"));
  }
  return rate * cluster().gpu_speed(gpu);
}

Wiring wiring_of(const Hardware& hardware, const Communicator& comm, Op op, Choice choice) {
  Layout layout(hardware, comm, op, choice);
  switch (choice.method.algorithm) {
    case Algorithm::kRing: lay_rings(layout); break;
    case Algorithm::kPat: lay_pat(layout); break;
    case Algorithm::kTree:
    case Algorithm::kCollNetChain: lay_trees(layout); break;
    case Algorithm::kP2p: lay_p2p(layout); break;
    default: lay_heads(layout);
  }
  return std::move(layout.wiring());
}

}  // namespace gradwire::nccl
