#pragma once

#include "app/command.h"

namespace gradwire {

// Options that set the keys of `training`, all but `gpus`.
std::vector<Option> training_options();
Option simulations_option();

}  // namespace gradwire
