#pragma once

#include "host/options.h"
#include "host/report.h"

namespace probe {

// The `kernels` command, on the first visible GPU.
void measure_kernels(const Options& options, Report& report);

}  // namespace probe
