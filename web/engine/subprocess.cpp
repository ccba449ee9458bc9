// A page can start no program, so the packet engine is never found.
#include "models/engine/subprocess.h"

#include "sim/error.h"

namespace gradwire {

std::optional<std::string> find_program(const std::string& /*name*/) { return std::nullopt; }

int run_program(const std::string& path, std::string_view /*input*/,
                const std::function<void(const std::string&)>& /*read_line*/) {
  throw InputError("a browser cannot start " + path + "; use the gradwire program");
}

}  // namespace gradwire
