#include <unistd.h>

#include <cstdlib>
#include <iostream>

#ifdef __GLIBC__
#include <malloc.h>
#include <sys/mman.h>
#endif

#include "app/command.h"

namespace {

void prepare_heap() {
#ifdef __GLIBC__
  // Studies free and allocate the same large arrays thousands of times. Handing each back costs a tenth of their time.
  constexpr int kLargestOnHeap = 32 << 20;
  mallopt(M_MMAP_THRESHOLD, kLargestOnHeap);
  mallopt(M_TRIM_THRESHOLD, 2 * kLargestOnHeap);

  // A short run spends as much on page faults, so the heap's first stretch asks for huge pages. It may be refused.
  constexpr size_t kStretch = kLargestOnHeap - (2 << 20);
  void* stretch = nullptr;
  if (posix_memalign(&stretch, sysconf(_SC_PAGESIZE), kStretch) != 0) return;
  madvise(stretch, kStretch, MADV_HUGEPAGE);
  std::free(stretch);
#endif
}

}  // namespace

int main(int argc, char** argv) {
  prepare_heap();
  gradwire::Console console{std::cin, std::cout, std::cerr, isatty(STDERR_FILENO) != 0};
  return gradwire::run_command_line({argv + 1, argv + argc}, console);
}
