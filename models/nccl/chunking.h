#pragma once

#include "models/collective.h"
#include "models/engine/wiring.h"
#include "models/nccl/choice.h"
#include "models/nccl/communicator.h"

namespace gradwire::nccl {

// A connection buffers this many steps.
inline constexpr int kSteps = 8;

// The channels that a call gets: fewer than the communicator has if it is small.
int channels_for(const Settings& settings, const Communicator& comm, Call call, Method method);

// How a call is cut up. NCCL makes every chunk full but the last; here all are equal, in the same number.
Chunking chunking_for(const Settings& settings, const Communicator& comm, Call call, Choice choice);

// Slices that a connection buffers.
int window_for(Op op, Method method);

// The channels that all sends and receives of a rank share.
int p2p_channels(const Settings& settings, const Communicator& comm);

}  // namespace gradwire::nccl
