#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "io/json.h"
#include "scenario/result.h"

namespace gradwire {

// Where a framework's settings fall short of what was simulated.
struct LaunchGap {
  enum class Kind {
    kRefused,      // The framework will not start it.
    kOtherLayout,  // It starts, but lays the run out in another way.
    kUnsaid,       // No setting says it, so it is up to the user's own code.
  };

  Kind kind = Kind::kUnsaid;
  std::string key;  // Of `training`.
  std::string reason;
};

struct LaunchSettings {
  std::string program;
  std::string version;  // The release whose rules these follow.
  std::string command;  // What each node runs, before the flags.
  std::vector<std::string> flags;
  std::map<std::string, std::string> env;
  std::shared_ptr<const Json> config;  // DeepSpeed's file. Null for the others.
  std::vector<LaunchGap> gaps;
};

// What starts the simulated run. Empty for DDP and transformers, whose training script is the user's own. The result's
// scenario must be as it was read.
std::optional<LaunchSettings> launch_settings(const Result& result);

// The gaps that another layout might close. A search prefers the layouts with fewest.
int layout_gap_count(const TrainingWorkload& training, const TrainingRun& run, const std::vector<int>& chunk_layers);

Warnings caveats_of(const LaunchSettings& settings);

}  // namespace gradwire
