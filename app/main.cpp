#include <unistd.h>

#include <iostream>

#ifdef __GLIBC__
#include <malloc.h>
#endif

#include "app/command.h"

int main(int argc, char** argv) {
#ifdef __GLIBC__
  // Studies free and allocate the same large arrays thousands of times. Handing each back costs a tenth of their time.
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 64 << 20);
#endif
  gradwire::Console console{std::cin, std::cout, std::cerr, isatty(STDERR_FILENO) != 0};
  return gradwire::run_command_line({argv + 1, argv + argc}, console);
}
