#pragma once

#include <optional>

#include "app/command.h"
#include "io/json.h"

// A running job's own files, as the starting point of another command.
namespace gradwire {

// The files, and --var.
std::vector<Option> job_options();
Option variable_option();

// The scenario that the files describe, with the options applied to it. What the files left open goes to standard
// error. `usual_gpus` serves if neither they nor the options give a number.
Json job_scenario(const Arguments& arguments, Console& console, std::optional<int64_t> usual_gpus = {});

}  // namespace gradwire
