#pragma once

#include <optional>
#include <vector>

#include "models/constants.h"
#include "models/nccl/settings.h"

namespace gradwire {

// Which virtual NIC the nodes have, which sets NCCL's default threads and sockets.
enum class SocketNic { kOther, kGvnic, kEna };

struct SocketSpec {
  SocketNic nic = SocketNic::kOther;
  std::optional<Rate> flow_rate;
  double flow_spread = 0;
  std::vector<Rate> flow_rates;
};

// NCCL's own socket transport. A message is striped evenly over a connection's sockets and ends with its last piece,
// so the slowest socket sets the pace; the sockets of one helper thread share that thread.
class Sockets {
 public:
  Sockets(SocketSpec spec, const nccl::Settings& settings, const Constants& constants);

  Rate connection_rate(uint64_t connection_hash) const;

 private:
  SocketSpec spec_;
  int threads_;
  int sockets_;
  Rate thread_rate_;
};

}  // namespace gradwire
