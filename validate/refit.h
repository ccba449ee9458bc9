#pragma once

#include "validate/cases.h"

namespace gradwire {

// What `gradwire validate --refit` prints, and in "files" the new text of each data file that changes, by its path
// from the repository's root. It writes nothing. The request chooses cases as that of validate does; `constants`
// lists the starts of the names to fit, and `sample` is the most cases that the fit takes from one source.
Json refit(const Json& request, const Workers& workers = {});

// A file of constants with one value replaced and every other byte kept. Unchanged if it lacks the constant.
std::string with_constant_value(std::string text, const std::string& name, double value);

// The factors on a predicted step between which 80% of the measured ones lie, with each source counting alike.
Range step_interval(const std::vector<Case>& cases, const std::vector<Prediction>& predictions);

}  // namespace gradwire
