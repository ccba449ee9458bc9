#pragma once

#include <string>
#include <vector>

#include "studies/compare.h"

namespace gradwire {

// A comparison in plain words. The first sentence says which variant wins; the others say why, and what it is worth.
std::vector<std::string> verdict_of(const Comparison& comparison);

std::string what_if_text(WhatIf change);

// "1.42x (1.20 to 1.71)", with a star if the difference survives our error.
std::string gain_text(const Figures& figures);

}  // namespace gradwire
