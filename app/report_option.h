#pragma once

#include "app/command.h"
#include "scenario/json.h"

namespace gradwire {

// Gives --report to the commands that have a page.
std::vector<Command> with_report_option(std::vector<Command> commands);

// Does nothing without --report. print_result calls it.
void write_report(const Json& result, const std::function<std::string()>& text, const Arguments& arguments);

}  // namespace gradwire
