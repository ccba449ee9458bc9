#pragma once

#include <array>
#include <optional>
#include <vector>

#include "io/json.h"
#include "scenario/result.h"

namespace gradwire {

// Changes to a training job or its cluster that could turn a comparison of networks.
enum class WhatIf { kSmallerBatch, kLessOverlap, kSlowerTcp, kMoreNics };
inline constexpr std::array kWhatIfs{WhatIf::kSmallerBatch, WhatIf::kLessOverlap, WhatIf::kSlowerTcp,
                                     WhatIf::kMoreNics};

// The share of the line rate that kSlowerTcp leaves.
inline constexpr double kSlowTcpShare = 0.6;

// Whether it means anything for this training scenario.
bool applies_to(WhatIf change, const Scenario& scenario);

// The written scenario, which must give its layout, with the change made if it applies. `scenario` is what it reads as.
Json with_change(WhatIf change, Json written, const Scenario& scenario);

}  // namespace gradwire
