#pragma once

#include "io/import/jobs/text.h"

namespace gradwire::jobs {

// Whether a command succeeds. Empty if only running it would tell.
using Verdict = std::optional<bool>;

Verdict both(Verdict left, Verdict right);
Verdict either(Verdict left, Verdict right);

// Of `test`, `[` or `[[`, given the expanded words between the brackets.
Verdict shell_test(const Words& words);
Verdict matches_pattern(const std::string& text, const std::string& pattern);

}  // namespace gradwire::jobs
