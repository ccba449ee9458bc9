#pragma once

#include "app/command.h"
#include "scenario/json.h"

namespace gradwire {

// Throws InputError if a file that the command is to write cannot be written, or if writing it would destroy something:
// a file that the arguments or the scenario name, or one of another kind, as when the output's name was forgotten.
void check_output_files(const std::string& command, const Arguments& arguments, const Json& scenario);

}  // namespace gradwire
