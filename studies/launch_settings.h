#pragma once

#include "scenario/json.h"

namespace gradwire {

// {"program", "flags"}: the torchtitan flags for a training result whose framework is FSDP, and the Megatron-LM ones
// for most others. Null for plain DDP, which has nothing to set.
Json launch_settings(const Json& result);

}  // namespace gradwire
