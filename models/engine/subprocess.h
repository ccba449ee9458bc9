#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace gradwire {

// The path of an executable beside the running program, or else on PATH.
std::optional<std::string> find_program(const std::string& name);

// Runs a program on `input`, and passes each line of its standard output and error to `read_line`. Returns its exit
// status, or 128 plus the signal that ended it. If `read_line` throws, the program is killed.
int run_program(const std::string& path, std::string_view input,
                const std::function<void(const std::string&)>& read_line);

}  // namespace gradwire
