#pragma once

#include "app/command.h"
#include "io/json.h"

namespace gradwire {

// Throws InputError if a file that the command is to write cannot be written, or if writing it would destroy something:
// a file that the arguments name, or one of another kind, as when the output's name was forgotten.
void check_output_files(const Arguments& arguments);

// The same for the files that a scenario names, once it has been read.
void check_outputs_against(const Json& scenario, const Arguments& arguments);

}  // namespace gradwire
