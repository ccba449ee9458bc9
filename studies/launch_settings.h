#pragma once

#include <optional>
#include <string>
#include <vector>

#include "scenario/result.h"

namespace gradwire {

struct LaunchSettings {
  std::string program;
  std::vector<std::string> flags;
};

// The torchtitan flags for a training result whose framework is FSDP, and the Megatron-LM ones for most others. Empty
// for plain DDP, which has nothing to set.
std::optional<LaunchSettings> launch_settings(const Result& result);

}  // namespace gradwire
