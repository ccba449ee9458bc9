#pragma once

#include "models/group.h"

namespace gradwire {

// How long SwitchML takes to sum a call's values when packets are lost, on average.
//
// A slot whose packet is lost waits for a timeout. The others go on, but messages end in order, so they stop once they
// are a whole buffer of NCCL's ahead of it.
Duration time_with_stalled_slots(const KernelPlan& plan);

}  // namespace gradwire
