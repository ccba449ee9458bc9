#pragma once

#include "io/import/jobs/settings.h"

namespace gradwire::jobs {

// Notes what one line of a log says in words, such as "Applied full activation checkpointing".
void add_sentence(std::string_view line, const Origin& origin, Settings& settings);

// The preset that a driver's or a scheduler's name for a GPU stands for; empty if there is none.
std::string gpu_preset_in(std::string_view text);

}  // namespace gradwire::jobs
