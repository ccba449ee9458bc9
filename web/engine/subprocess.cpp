// A page can start no program, so the packet engine is never found.
#include "models/engine/subprocess.h"

#include "sim/error.h"

namespace gradwire {

std::optional<std::string> find_program(const std::string& /*name*/) { return std::nullopt; }

struct Conversation::Child {};

Conversation::Conversation(const std::string& path) {
  throw InputError("a browser cannot start " + path + "; use the gradwire program");
}

// As none can be made, the rest are never reached.
Conversation::~Conversation() = default;
void Conversation::say(std::string_view /*text*/) {}
std::optional<std::string> Conversation::listen() { return std::nullopt; }
int Conversation::status() { return 1; }

int run_program(const std::string& path, std::string_view /*input*/,
                const std::function<void(const std::string&)>& /*read_line*/) {
  return Conversation(path).status();
}

}  // namespace gradwire
