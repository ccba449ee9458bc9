#pragma once

#include <string>

#include "io/json.h"
#include "report/html.h"
#include "studies/diagnose.h"

namespace gradwire {

Json to_json(const Diagnosis& diagnosis);
std::string to_text(const Diagnosis& diagnosis);
Answer answer_of(const Diagnosis& diagnosis);

}  // namespace gradwire
