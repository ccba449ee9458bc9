#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "io/json.h"
#include "scenario/outputs.h"

namespace gradwire::test {

using Changes = std::vector<std::string>;
inline constexpr double kMebibyte = 1 << 20;

// A scenario from its text, with "a.b=value" changes.
Json scenario(std::string_view text, const std::vector<std::string>& changes = {});
// What --json prints for it.
Json simulated(const Json& scenario, const Outputs& outputs = {});
Json run(std::string_view text, const std::vector<std::string>& changes = {});

// The first point of a collective.
Json point(std::string_view text, const std::vector<std::string>& changes = {});
double time_us(std::string_view text, const std::vector<std::string>& changes = {});

// The message of the InputError that a scenario is refused with, or "accepted".
std::string refusal(std::string_view text, const std::vector<std::string>& changes = {});

struct Outcome {
  int status = 0;
  std::string out;
  std::string err;
};

// The program, in this process. Arguments are split at spaces, except inside single quotes.
Outcome command(std::string_view line, const std::string& input = "");

// A folder that goes away with its files.
class Scratch {
 public:
  Scratch();
  Scratch(const Scratch&) = delete;
  ~Scratch();

  std::string path(const std::string& name) const { return folder_ / name; }
  // Returns the file's path.
  std::string write(const std::string& name, std::string_view text) const;

 private:
  std::filesystem::path folder_;
};

}  // namespace gradwire::test
