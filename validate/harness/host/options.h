#pragma once

#include <optional>
#include <string>
#include <vector>

#include "host/collective.h"
#include "host/text.h"

namespace probe {

enum class Command { kHelp, kCollectives, kKernels };

struct Options {
  Command command = Command::kHelp;
  std::string output;

  // collectives
  std::vector<Op> ops;
  std::vector<int64_t> sizes;
  Datatype datatype = kFloat;
  Environment nccl_env;
  std::string nccl_log;
  std::string rendezvous;
  int gpus_per_process = 1;
  std::optional<int> gpus_per_node;  // a host's processes beyond these GPUs stay idle
  int loopback_ranks = 0;
  std::vector<double> pacing_bytes_per_s;
  int iterations = 20;
  int warmup = 5;
  int repeats = 3;
  double timeout_s = 300;

  // What the scenario says of things that the probe cannot set, to warn if they differ.
  std::optional<int> scenario_nodes;
  std::string scenario_nccl_version;

  // kernels
  std::vector<std::string> suites;
  double point_s = 0.4;
  bool quick = false;
};

// Reads the arguments after the program's name, and the scenario if they name one. Flags override the scenario.
Options parse_options(const std::vector<std::string>& arguments);

extern const char* const kUsage;

}  // namespace probe
