#pragma once

#include "io/fields.h"
#include "scenario/cluster_description.h"
#include "sim/warning.h"

namespace gradwire {

// The built-in constants, with those that a `constants` object sets. Released names keep working.
Constants read_constants(Fields& fields, Warnings& warnings);

// A cluster's `alternatives`.
std::vector<AlternativeConstants> read_alternative_constants(Fields& cluster, Warnings& warnings);

// Users may go well beyond what a fit would, but not to where a time is zero or endless.
Range settable_range(const std::string& name);

}  // namespace gradwire
