#pragma once

#include <string>

#include "report/html.h"
#include "studies/plan.h"

namespace gradwire {

Json to_json(const Plan& plan);
// For a terminal, without its warnings.
std::string to_text(const Plan& plan);
Answer answer_of(const Plan& plan);

}  // namespace gradwire
