#pragma once

#include <optional>

#include "models/engine/packet_options.h"
#include "models/group.h"

namespace gradwire {

struct LossDelay {
  Duration mean;
  bool is_rough = false;  // So little could be played that its opening and closing timeouts count too often.
};

// What packets that are lost at random cost a call on RDMA or TCP, on average.
//
// A message that waits for a timeout stops others only once the buffers between them are full or empty, and some of
// those are waiting too. So the call's slices are played with losses drawn at random, a few times over.
// Empty if even its shortest form has too many slices for that.
std::optional<LossDelay> delay_by_losses(const KernelPlan& plan, const PacketOptions& options, double socket_loss);

}  // namespace gradwire
