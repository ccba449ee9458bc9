#include <emscripten.h>

#include <fstream>
#include <sstream>

#include "app/command.h"

// Runs a command line, and returns its exit status. Everything passes through files in memory: /arguments holds the
// arguments, each ended by a zero byte, and what is printed goes to /out and /err.
extern "C" EMSCRIPTEN_KEEPALIVE int run_gradwire() {
  std::vector<std::string> arguments;
  std::ifstream given("/arguments");
  for (std::string argument; std::getline(given, argument, '\0');) arguments.push_back(argument);
  std::istringstream in;
  std::ofstream out("/out");
  std::ofstream err("/err");
  gradwire::Console console{in, out, err};
  return gradwire::run_command_line(arguments, console);
}
