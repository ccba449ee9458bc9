#include "app/output_files.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <sstream>

#include "io/files.h"
#include "sim/error.h"

namespace gradwire {
namespace {

struct OutputKind {
  const char* option;
  const char* extension;
  std::string_view opening;  // Of a file that this option wrote.
};

constexpr std::array kOutputKinds{
    OutputKind{"--report", ".html", "<!DOCTYPE html>"}, OutputKind{"--links", ".csv", "link,"},
    OutputKind{"--tuner-csv", ".csv", "# collective_type"}, OutputKind{"--timeline", ".json", "{\"displayTimeUnit\""},
    OutputKind{"--output", ".json", "{"}};

// A path may stand alone, in a list with commas, or after a key.
bool names_file(const Json& value, const std::filesystem::path& file) {
  if (value.is_structured())
    return std::ranges::any_of(value, [&](const Json& part) { return names_file(part, file); });
  if (!value.is_string()) return false;
  std::error_code ignored;
  if (std::filesystem::equivalent(value.get<std::string>(), file, ignored)) return true;
  std::istringstream list(value.get<std::string>());
  for (std::string item; std::getline(list, item, ',');) {
    if (std::filesystem::equivalent(item.substr(item.find('=') + 1), file, ignored)) return true;
  }
  return false;
}

bool is_of_kind(const std::filesystem::path& file, const OutputKind& kind) {
  std::string start(256, ' ');
  std::ifstream(file).read(start.data(), std::ssize(start));
  if (start.find("\"gradwire-probe\"") != std::string::npos) return false;
  return file.extension() == kind.extension || start.starts_with(kind.opening) ||
         start.find_first_not_of(" \r\n") == std::string::npos;
}

// The outputs that exist already. A sweep goes on from its own, and checks it line by line.
std::vector<OutputKind> overwritten_outputs(const Arguments& arguments) {
  std::vector<OutputKind> kinds;
  for (const OutputKind& kind : kOutputKinds) {
    if (!arguments.has(kind.option) || arguments.command == "sweep") continue;
    std::error_code ignored;
    if (std::filesystem::is_regular_file(arguments.value(kind.option), ignored)) kinds.push_back(kind);
  }
  return kinds;
}

void refuse_if_named(const Json& inputs, const char* option, const std::string& path) {
  if (names_file(inputs, path))
    throw InputError(fmt::format("{} {}: this command also uses that file; choose another name", option, path));
}

}  // namespace

void check_output_files(const Arguments& arguments) {
  for (const OutputKind& kind : kOutputKinds) {
    if (arguments.has(kind.option)) require_writable(arguments.value(kind.option));
  }
  for (const OutputKind& kind : overwritten_outputs(arguments)) {
    const std::string path = arguments.value(kind.option);
    Json others = arguments.values;
    others.erase(kind.option);
    refuse_if_named(others, kind.option, path);
    if (!is_of_kind(path, kind)) {
      throw InputError(fmt::format("{} {}: that file holds something else; name a new {} file, or remove it first",
                                   kind.option, path, kind.extension));
    }
  }
  for (const std::string other : {"--print-scenario", "--refit", "--plan"}) {
    if (arguments.has("--report") && arguments.has(other))
      throw InputError("--report does not go with " + other + "; leave one out");
  }
}

void check_outputs_against(const Json& scenario, const Arguments& arguments) {
  for (const OutputKind& kind : overwritten_outputs(arguments))
    refuse_if_named(scenario, kind.option, arguments.value(kind.option));
}

}  // namespace gradwire
