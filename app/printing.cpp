#include "app/printing.h"

#include <ostream>

#include "io/files.h"

namespace gradwire {

void print_result(const Json& json, const std::string& text, const Warnings& warnings, const Arguments& arguments,
                  Console& console) {
  if (arguments.has("--json")) {
    console.out << pretty_json(json);
    return;
  }
  console.out << text << std::flush;
  for (const Warning& warning : warnings) console.err << "warning: " << warning.text << '\n';
}

void print_study(const Answer& answer, const Json& json, const std::string& text, const Warnings& warnings,
                 const Arguments& arguments, Console& console) {
  if (arguments.has("--report"))
    write_file(arguments.value("--report"), study_page(arguments.command, answer, json, text, warnings));
  print_result(json, text, warnings, arguments, console);
}

}  // namespace gradwire
