#pragma once

#include <span>
#include <string_view>

namespace gradwire {

struct EmbeddedFile {
  std::string_view path;  // From the repository's root.
  std::string_view text;
};

// The data files that are built into the program, sorted by path. CMakeLists.txt says which.
std::span<const EmbeddedFile> embedded_files();

// Changes with the source code of the models, so that results of two versions are never taken for each other.
std::string_view model_digest();

}  // namespace gradwire
