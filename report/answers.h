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
Answer validation_answer(const Json& result);

}  // namespace gradwire
