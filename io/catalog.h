#pragma once

#include <string>
#include <vector>

#include "io/json.h"
#include "models/constants.h"

namespace gradwire {

// The data that is built into the program.

// A built-in file by its path from the repository's root.
std::string_view embedded_text(std::string_view path);
Json embedded_json(std::string_view path);

// GPUs and clusters by name, as `cluster.node.gpu` and `cluster` objects.
const Json& gpu_presets();
const Json& cluster_presets();

// Every file in models/data/.
const Constants& default_constants();

// A released name that no constant has any more.
struct FormerConstant {
  std::string successor;  // The constant that takes its value, if there is one.
  std::string reason;     // Otherwise, what replaced it.
};
const std::map<std::string, FormerConstant>& former_constants();

std::vector<std::string> names_in(const Json& presets);
// Letter case, hyphens and underscores do not matter. Null if there is none.
const Json* find_preset(const Json& presets, std::string_view name);

}  // namespace gradwire
