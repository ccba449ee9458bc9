#include "models/transport/sockets.h"

#include <algorithm>

#include "sim/hash.h"

namespace gradwire {

Sockets::Sockets(SocketSpec spec, const nccl::Settings& settings, const Constants& constants)
    : spec_(std::move(spec)), thread_rate_(constants.rate("socket.thread_rate")) {
  const bool is_ena = spec_.nic == SocketNic::kEna;
  // With no helper thread, the proxy thread sends everything on the control socket.
  threads_ = settings.integer("NCCL_SOCKET_NTHREADS", is_ena ? 2 : (spec_.nic == SocketNic::kGvnic ? 4 : 1), 1, 16);
  sockets_ = std::min<int>(64, threads_ * settings.integer("NCCL_NSOCKS_PERTHREAD", is_ena ? 8 : 1, 1, 64));
}

Rate Sockets::connection_rate(uint64_t connection_hash) const {
  Rate slowest(kUnlimited);
  for (int socket = 0; socket < sockets_; ++socket) {
    const Rate drawn = spec_.flow_rate.value_or(thread_rate_) *
                       std::exp(spec_.flow_spread * normal_draw(hash_of(connection_hash, socket)));
    slowest = std::min(slowest, spec_.flow_rates.empty() ? drawn : spec_.flow_rates[socket % spec_.flow_rates.size()]);
  }
  return std::min(slowest * sockets_, thread_rate_ * threads_);
}

}  // namespace gradwire
