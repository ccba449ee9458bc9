#pragma once

#include "app/command.h"
#include "io/json.h"

namespace gradwire {

// The options of nccl-tests, and the sizes that they ask for.
std::vector<Option> collective_options();
Json collective_sizes(const Arguments& arguments);

}  // namespace gradwire
