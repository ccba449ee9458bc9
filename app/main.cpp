#include <unistd.h>

#include <iostream>

#include "app/command.h"

int main(int argc, char** argv) {
  gradwire::Console console{std::cin, std::cout, std::cerr, isatty(STDERR_FILENO) != 0};
  return gradwire::run_command_line({argv + 1, argv + argc}, console);
}
