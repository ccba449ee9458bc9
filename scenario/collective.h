#pragma once

#include "scenario/context.h"
#include "scenario/fields.h"
#include "workloads/collective_sweep.h"

namespace gradwire {

struct CollectiveSection {
  CollectiveSweep sweep;
  std::string datatype;
  int element_bytes = 4;
};

CollectiveSection read_collective(Fields& fields, const Context& context);

// Adds `collective` to the result, and `links` for the last size if they are asked for.
void report_collective(const CollectiveSection& section, const Context& context, Json& result);

}  // namespace gradwire
