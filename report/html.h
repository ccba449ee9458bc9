#pragma once

#include <string>

#include "io/json.h"
#include "sim/warning.h"

namespace gradwire {

// How a report opens.
struct Answer {
  std::string sentence;
  std::string setting;  // What the sentence holds for.
};

// One page that needs no network: the answer in a sentence, then charts. `command` is the one that gave the result,
// `data` is what the charts are drawn from, and `text` is what the command prints.
std::string html_page(const std::string& command, const Answer& answer, const Json& data, const std::string& text,
                      const Warnings& warnings);

// The page of a study, whose charts are drawn from its JSON.
std::string study_page(const std::string& command, const Answer& answer, const Json& result, const std::string& text,
                       const Warnings& warnings);

}  // namespace gradwire
