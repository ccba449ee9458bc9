#pragma once

#include <functional>
#include <iosfwd>
#include <map>
#include <string>
#include <vector>

namespace gradwire {

// Commands describe their options as data, so that only command_line.cpp has to compile the parser.
struct Option {
  enum class Kind { kValue, kFlag, kList };

  std::string names;  // "-b,--minbytes"; without dashes it is positional, and required unless in [brackets].
  std::string help;
  Kind kind = Kind::kValue;
  std::string key;       // The key of the scenario or request that it sets, if any.
  bool sets_key = true;  // False if the command does that itself.
};

// What was given, by each option's last name.
class Arguments {
 public:
  bool has(const std::string& name) const { return values.contains(name); }
  std::string value(const std::string& name, const std::string& fallback = "") const {
    return has(name) ? values.at(name).back() : fallback;
  }
  std::vector<std::string> list(const std::string& name) const {
    return has(name) ? values.at(name) : std::vector<std::string>();
  }

  std::string command;
  std::map<std::string, std::vector<std::string>> values;
  std::vector<std::string> assignments;  // "key=value" for each given option that has a key.
};

struct Console {
  std::istream& in;
  std::ostream& out;
  std::ostream& err;
  bool shows_progress = false;  // Standard error is a terminal.
};

struct Command {
  std::string name;
  std::string summary;
  std::vector<Option> options;
  std::function<int(const Arguments&, Console&)> run;  // Returns the exit status.
  std::vector<std::string> examples;                   // For --help, without the program's name.
  bool has_report = false;                             // It takes --report.
};

Command run_command();
Command hardware_command();
Command schema_command();
Command collective_command();
Command train_command();
Command compare_command();
Command plan_command();
Command sweep_command();
Command validate_command();
Command calibrate_command();
Command diagnose_command();
Command explain_command();
Command replay_command();
Command list_command();

// The whole program. `arguments` leaves out its name.
int run_command_line(const std::vector<std::string>& arguments, Console& console);

}  // namespace gradwire
