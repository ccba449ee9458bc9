#pragma once

#include <vector>

#include "io/fields.h"
#include "io/import/cases.h"

namespace gradwire {

// Reads one timed GEMM, grouped GEMM or attention kernel. It joins the last case if that is of the same source, GPU,
// kind and format, and otherwise starts a new one.
void add_kernel_time(Fields& line, std::vector<Case>& cases);

}  // namespace gradwire
