#pragma once

#include <string>

#include "scenario/json.h"

namespace gradwire {

// How a report opens.
struct Answer {
  std::string sentence;
  std::string setting;  // What the sentence holds for.
};

Answer run_answer(const Json& result);
Answer comparison_answer(const Json& comparison);
Answer diagnosis_answer(const Json& diagnosis);
Answer plan_answer(const Json& plan);
Answer validation_answer(const Json& result);

}  // namespace gradwire
