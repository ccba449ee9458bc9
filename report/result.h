#pragma once

#include <string>

#include "report/html.h"
#include "scenario/result.h"

namespace gradwire {

// What `simulate` returned, for a terminal, without its warnings.
std::string to_text(const Result& result);

// As a page. The fabric and the timeline are drawn if the result has them.
std::string run_page(const std::string& command, const Result& result);

// The result's links, which it must have.
std::string links_csv(const Result& result);

}  // namespace gradwire
