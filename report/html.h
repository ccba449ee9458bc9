#pragma once

#include <string>

#include "scenario/json.h"

namespace gradwire {

// One page that needs no network: the answer in a sentence, then charts. `command` is the one that gave the result,
// and `text` is what it prints. The fabric and the timeline are drawn if the result has `links` and `timeline`.
std::string html_report(const std::string& command, const Json& result, const std::string& text);

}  // namespace gradwire
