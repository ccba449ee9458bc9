#pragma once

#include "host/launcher.h"
#include "host/options.h"
#include "host/report.h"
#include "host/together.h"

namespace probe {

// The `collectives` command. Wrong values do not stop the sweep; it throws once it has finished.
void measure_collectives(const Options& options, const Launch& launch, Report& report, const Fatal& fatal);

}  // namespace probe
