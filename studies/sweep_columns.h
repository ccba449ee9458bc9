#pragma once

#include <string>
#include <vector>

#include "io/json.h"
#include "scenario/result.h"

namespace gradwire {

// What a sweep records of one kind of workload.
struct SweptWorkload {
  struct Column {
    const char* name;
    Json (*value)(const Result& result, size_t row);
  };

  const char* name;     // Its key in a scenario.
  const char* records;  // Where a user's own columns are looked for first: a list with an entry for each row, or null.
  size_t (*rows)(const Result& result);  // 0 for a result of another kind.
  std::vector<Column> columns;
};

const std::vector<SweptWorkload>& swept_workloads();

}  // namespace gradwire
