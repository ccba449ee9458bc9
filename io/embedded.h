#pragma once

#include <optional>
#include <span>
#include <string_view>

namespace gradwire {

struct EmbeddedFile {
  std::string_view path;  // From the repository's root.
  std::string_view text;
};

// The data files that are built into the program, sorted by path. CMakeLists.txt says which.
std::span<const EmbeddedFile> embedded_files();

// An entry of models/data/, by its keys there.
struct EmbeddedConstant {
  std::string_view name;
  std::optional<double> value;  // None if the name is no longer used.
  std::optional<double> low;
  std::optional<double> high;
  std::optional<double> prior;
  std::string_view unit;
  std::string_view status;
  std::string_view source;
  std::string_view fitted_to;
  std::string_view renamed_to;
  std::string_view retired;
};
std::span<const EmbeddedConstant> embedded_constants();

// Changes with the source code of the models, so that results of two versions are never taken for each other.
std::string_view model_digest();

}  // namespace gradwire
