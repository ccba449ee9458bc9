#pragma once

#include <cstdint>
#include <functional>

#include "io/import/jobs/text.h"

namespace gradwire::jobs {

// The value of a shell's `$((expression))`, whose names `value_of` looks up. Empty if a name has no whole number, if
// the result is undefined or huge, or if it assigns or uses a rare operator.
std::optional<int64_t> shell_arithmetic(std::string_view expression,
                                        const std::function<std::string(const std::string&)>& value_of);

}  // namespace gradwire::jobs
