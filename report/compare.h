#pragma once

#include <string>

#include "report/html.h"
#include "studies/compare.h"

namespace gradwire {

Json to_json(const Comparison& comparison);
// As tables, without its warnings.
std::string to_text(const Comparison& comparison);
Answer answer_of(const Comparison& comparison);

}  // namespace gradwire
