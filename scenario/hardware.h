#pragma once

#include "scenario/json.h"

namespace gradwire {

// What a scenario's `cluster` comes to: the resolved object, each kind of node with its PCIe links and the way from
// every GPU to every other device, the fabric's parts, and what was assumed.
Json describe_hardware(const Json& cluster);

}  // namespace gradwire
