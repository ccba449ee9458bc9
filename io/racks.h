#pragma once

#include "io/fields.h"
#include "scenario/scenario.h"

namespace gradwire {

// Operators give a training job equal blocks of nodes from each NVLink rack, so that its groups lie inside racks: 16
// nodes of 18, for a power of two. This does the same where such blocks exist and the nodes are packed.
void align_to_racks(Fields& training, Scenario& scenario);

}  // namespace gradwire
