#include <fmt/core.h>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include "app/command.h"
#include "app/output_files.h"
#include "io/quantities.h"
#include "sim/error.h"

namespace gradwire {
namespace {

std::vector<Command> commands() {
  std::vector<Command> all{
      run_command(),     collective_command(), train_command(),    compare_command(),   plan_command(),
      replay_command(),  sweep_command(),      validate_command(), calibrate_command(), diagnose_command(),
      explain_command(), hardware_command(),   schema_command(),   list_command(),
  };
  for (Command& command : all) {
    if (command.has_report)
      command.options.push_back({"--report", "Also write the answer, with charts, to this HTML file"});
  }
  return all;
}

std::string last_name(const Option& option) { return option.names.substr(option.names.rfind(',') + 1); }

void declare(CLI::App& parser, const Option& option) {
  if (option.kind == Option::Kind::kFlag) {
    parser.add_flag(option.names)->description(option.help);
    return;
  }
  CLI::Option* added = parser.add_option(option.names)->description(option.help)->type_name("VALUE");
  const bool is_positional = !option.names.starts_with('-');
  added->required(is_positional && !option.names.starts_with('['));
  if (option.kind != Option::Kind::kList) return;
  added->take_all();
  if (is_positional) added->expected(1, -1)->allow_extra_args();
}

Arguments arguments_of(const CLI::App& parser, const Command& command) {
  Arguments arguments{.command = command.name};
  std::vector<std::string> names;
  for (const Option& option : command.options) {
    names.push_back(last_name(option));
    const CLI::Option* given = parser.get_option(names.back());
    if (given->count() == 0) continue;
    if (option.kind != Option::Kind::kFlag && std::ranges::count(given->results(), "") > 0)
      throw InputError(fmt::format("{}: {} is empty; give it a value, or leave it out", command.name, names.back()));
    arguments.values[names.back()] = given->results();
    if (!option.key.empty() && option.sets_key)
      arguments.assignments.push_back(option.key + "=" + given->results().back());
  }
  for (const std::string& extra : parser.remaining()) {
    const std::string advice =
        extra.starts_with('-') ? suggestion(extra.substr(0, extra.find('=')), names) : "see --help";
    throw InputError(fmt::format("{}: unexpected argument \"{}\"; {}", command.name, extra, advice));
  }
  return arguments;
}

std::string examples_text(const Command& command) {
  std::string text = "Examples:";
  for (const std::string& example : command.examples) text += "\n  gradwire " + example;
  return text;
}

// An error about a key that a flag set names that flag first. --set has the last word, and spells the key itself.
InputError naming_the_flag(const InputError& error, const Command& command, const Arguments& given) {
  InputError::Parts parts = error.parts();
  const auto is_about = [&](const std::string& key) { return parts.key == key || parts.key.starts_with(key + "["); };
  const auto sets_it = [&](const std::string& assignment) {
    return is_about(assignment.substr(0, assignment.find('=')));
  };
  if (std::ranges::any_of(given.list("--set"), sets_it)) return error;
  for (const Option& option : command.options) {
    if (option.key.empty() || !is_about(option.key) || !given.has(last_name(option))) continue;
    parts.key = fmt::format("{} {} ({})", last_name(option), given.value(last_name(option)), parts.key);
    if (option.kind != Option::Kind::kList) parts.value.clear();
    break;
  }
  return InputError(std::move(parts));
}

int dispatch(const std::vector<std::string>& arguments, Console& console) {
  CLI::App parser("Simulates GPU training clusters: collectives, training steps, days and dollars.", "gradwire");
  parser.set_version_flag("--version", "gradwire " GRADWIRE_VERSION);
  parser.require_subcommand(0, 1);
  parser.footer(
      "Each command's --help has examples. To start:\n  gradwire train --cluster dgx-h100 --gpus 64 --model llama3-8b "
      "--tokens 1T");
  const std::vector<Command> all = commands();
  std::vector<std::string> names;
  for (const Command& command : all) {
    names.push_back(command.name);
    CLI::App& subcommand = *parser.add_subcommand(command.name, command.summary)->allow_extras();
    // Declaring every command's options would take longer than a small simulation.
    if (std::ranges::find(arguments, command.name) == arguments.end()) continue;
    for (const Option& option : command.options) declare(subcommand, option);
    subcommand.footer(examples_text(command));
  }
  if (!arguments.empty() && !arguments[0].starts_with('-') && std::ranges::find(names, arguments[0]) == names.end()) {
    throw InputError("unknown command \"" + arguments[0] + "\"; " + suggestion(arguments[0], names));
  }
  try {
    parser.parse(std::vector(arguments.rbegin(), arguments.rend()));
  } catch (const CLI::ParseError& error) {
    return parser.exit(error, console.out, console.err) == 0 ? 0 : 2;
  }
  for (const Command& command : all) {
    if (!parser.got_subcommand(command.name)) continue;
    const Arguments given = arguments_of(*parser.get_subcommand(command.name), command);
    check_output_files(given);
    try {
      return command.run(given, console);
    } catch (const InputError& error) {
      throw naming_the_flag(error, command, given);
    }
  }
  console.err << parser.help();
  return 2;
}

}  // namespace

int run_command_line(const std::vector<std::string>& arguments, Console& console) {
  try {
    const int status = dispatch(arguments, console);
    if (!console.out.flush()) throw std::runtime_error("cannot write to standard output");
    return status;
  } catch (const InputError& error) {
    console.err << "gradwire: " << error.what() << '\n';
    return 2;
  } catch (const std::bad_alloc&) {
    console.err << "gradwire: out of memory; simulate fewer GPUs, or use a larger machine\n";
    return 1;
  } catch (const std::exception& error) {
    console.err << "gradwire: " << error.what() << '\n';
    return 1;
  }
}

}  // namespace gradwire
