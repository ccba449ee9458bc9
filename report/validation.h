#pragma once

#include <string>

#include "io/json.h"
#include "report/html.h"
#include "validate/refit.h"
#include "validate/validate.h"

namespace gradwire {

Json to_json(const Validation& validation);
std::string to_text(const Validation& validation);
Answer answer_of(const Validation& validation);

// Of the files, it has only the paths.
Json to_json(const Refit& refit);
std::string to_text(const Refit& refit);

}  // namespace gradwire
