#pragma once

#include <string>

#include "report/html.h"
#include "studies/survey.h"

namespace gradwire {

Json to_json(const Survey& survey);
// As a table, without its warnings.
std::string to_text(const Survey& survey);
Answer answer_of(const Survey& survey);

}  // namespace gradwire
