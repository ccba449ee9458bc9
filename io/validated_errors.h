#pragma once

#include <memory>
#include <string>

#include "io/names.h"
#include "scenario/validated_errors.h"

namespace gradwire {

Names names_of(Regime);

// A refit keeps these two files up to date.
inline constexpr std::string_view kIntervalsPath = "validate/data/intervals.json";
inline constexpr std::string_view kMeasuredStepsPath = "validate/data/measured_steps.txt";

// The measured steps take a moment to read, so they come only if they are asked for.
std::shared_ptr<const ValidatedErrors> built_in_errors(bool with_steps);

std::string intervals_text(const ValidatedErrors& errors);
std::string measured_steps_text(const std::vector<MeasuredStep>& steps);

}  // namespace gradwire
