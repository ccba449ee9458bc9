#pragma once

#include <map>

#include "io/import/jobs/text.h"
#include "sim/warning.h"

namespace gradwire::jobs {

// What a shell script would do.
struct Script {
  std::vector<Words> commands;  // Expanded.
  std::map<std::string, Words> variables;
  Words documents;  // The bodies of its here-documents.
  Warnings warnings;
};

// Follows the script's assignments, conditions, loops and functions from these variables, of which "1" is its first
// argument. It starts no program and touches no file. Throws InputError only beyond its limits.
Script follow_script(const std::string& text, const std::string& file, std::map<std::string, Words> variables);

}  // namespace gradwire::jobs
