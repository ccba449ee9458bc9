#pragma once

#include <string>
#include <vector>

#include "io/json.h"
#include "sim/warning.h"

namespace gradwire {

// Reads a config.json into the keys of `training.model`, and warns of what those cannot express.
Json shape_from_hugging_face(const std::string& path, Warnings& warnings);

}  // namespace gradwire
