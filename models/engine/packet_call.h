#pragma once

#include <map>
#include <string>

#include "models/collective.h"
#include "models/nccl/choice.h"

namespace gradwire {

// What gradwire-packet reported of a collective.
struct PacketRun {
  Duration time;
  std::map<std::string, double> figures;  // By the names that it prints.
  std::string deepest_link;               // Empty if no frame passed a switch.
};

struct PacketCall {
  Call call;
  int ranks = 0;
  nccl::Choice choice;
  int64_t repeats = 1;  // Calls that `run` covers: played back to back, or in the course of a job.
  PacketRun run;
};

}  // namespace gradwire
