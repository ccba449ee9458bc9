#pragma once

#include "app/command.h"
#include "report/html.h"

namespace gradwire {

// With --json the document, and otherwise the text, with the warnings on standard error.
void print_result(const Json& json, const std::string& text, const Warnings& warnings, const Arguments& arguments,
                  Console& console);

// The same, and with --report the study's page.
void print_study(const Answer& answer, const Json& json, const std::string& text, const Warnings& warnings,
                 const Arguments& arguments, Console& console);

}  // namespace gradwire
