#pragma once

#include <vector>

#include "sim/task_graph.h"
#include "workloads/job.h"

namespace gradwire {

// What a program asks of one of its group slots.
struct SlotUse {
  std::vector<Call> calls;     // Distinct.
  std::vector<double> counts;  // How often it makes each.
};

// What a simulation needs of a Step, in a seventh of the space. It reads millions, and would otherwise wait for memory.
struct Operation {
  enum class Kind : uint8_t {
    kCompute,
    kCollective,
    kCollectiveOffSms,
    kToHost,
    kFromHost,
    kRecordedCompute,
    kRecorded,
  };

  int64_t amount = 0;  // Picoseconds, a copy's bytes, or a collective's repeats.
  int call = 0;        // Index into its slot's calls.
  uint16_t part = 0;
  Kind kind = Kind::kCompute;
  bool is_on_main_stream = false;
};

struct ProgramIndex {
  std::vector<SlotUse> slots;
  std::vector<Operation> operations;  // By step.
  Script script;
  double bytes_to_host = 0;
  double bytes_from_host = 0;
};

std::vector<ProgramIndex> index_of(const std::vector<Program>& programs);

}  // namespace gradwire
