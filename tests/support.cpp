#include "tests/support.h"

#include <cstdlib>
#include <iomanip>
#include <nlohmann/json.hpp>
#include <sstream>

#include "app/command.h"
#include "io/files.h"
#include "io/result_writer.h"
#include "io/scenario_reader.h"
#include "scenario/simulate.h"
#include "sim/error.h"

namespace gradwire::test {

Json scenario(std::string_view text, const std::vector<std::string>& changes) {
  Json document = parse_json(text, "test");
  for (const std::string& change : changes) apply_override(document, change);
  return document;
}

Json simulated(const Json& scenario, const Outputs& outputs) {
  return to_json(simulate(read_scenario(scenario), outputs));
}

Json run(std::string_view text, const std::vector<std::string>& changes) { return simulated(scenario(text, changes)); }

Json point(std::string_view text, const std::vector<std::string>& changes) {
  return run(text, changes).at("collective").at("points").at(0);
}

double time_us(std::string_view text, const std::vector<std::string>& changes) {
  return point(text, changes).at("time_us");
}

std::string refusal(std::string_view text, const std::vector<std::string>& changes) {
  try {
    run(text, changes);
  } catch (const InputError& error) {
    return error.what();
  }
  return "accepted";
}

Outcome command(std::string_view line, const std::string& input) {
  std::istringstream words{std::string(line)};
  std::vector<std::string> arguments;
  for (std::string word; words >> std::quoted(word, '\'', '\0');) arguments.push_back(word);
  std::istringstream in(input);
  std::ostringstream out;
  std::ostringstream err;
  Console console{in, out, err};
  const int status = run_command_line(arguments, console);
  return {status, out.str(), err.str()};
}

Scratch::Scratch() {
  std::string pattern = std::filesystem::temp_directory_path() / "gradwire-test-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) throw std::runtime_error("cannot make " + pattern);
  folder_ = pattern;
}

Scratch::~Scratch() {
  std::error_code ignored;
  std::filesystem::remove_all(folder_, ignored);
}

std::string Scratch::write(const std::string& name, std::string_view text) const {
  write_file(path(name), text);
  return path(name);
}

}  // namespace gradwire::test
