#include "app/report_option.h"

#include <set>

#include "report/html.h"
#include "scenario/files.h"
#include "sim/error.h"

namespace gradwire {

std::vector<Command> with_report_option(std::vector<Command> commands) {
  const std::set<std::string> with_pages{"run", "collective", "train", "compare", "plan", "validate", "diagnose"};
  for (Command& command : commands) {
    if (!with_pages.contains(command.name)) continue;
    command.options.push_back({"--report", "Also write the answer, with charts, to this HTML file"});
    command.run = [run = command.run, name = command.name](Arguments arguments, Console& console) {
      if (!arguments.has("--report")) return run(arguments, console);
      for (const std::string other : {"--print-scenario", "--refit", "--plan"}) {
        if (arguments.has(other)) throw InputError("--report does not go with " + other + "; leave one out");
      }
      arguments.values["command"] = {name};
      return run(arguments, console);
    };
  }
  return commands;
}

void write_report(const Json& result, const std::function<std::string()>& text, const Arguments& arguments) {
  if (!arguments.has("--report")) return;
  write_file(arguments.value("--report"), html_report(arguments.value("command"), result, text()));
}

}  // namespace gradwire
