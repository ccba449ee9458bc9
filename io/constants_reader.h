#pragma once

#include "io/fields.h"
#include "models/constants.h"
#include "sim/warning.h"

namespace gradwire {

// The built-in constants, with those that a `constants` object sets. Released names keep working.
Constants read_constants(Fields& fields, Warnings& warnings);

}  // namespace gradwire
