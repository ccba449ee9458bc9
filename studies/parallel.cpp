#include "studies/parallel.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <thread>
#include <vector>

#ifdef __linux__
#include <sched.h>
#endif

#include "sim/cancellation.h"

namespace gradwire {
namespace {

// A container or a batch system often allows fewer cores than the machine has.
size_t usable_cores() {
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
#endif
  return std::max(1U, std::thread::hardware_concurrency());
}

}  // namespace

void parallel_for(size_t count, const std::function<void(size_t)>& task, const Workers& workers) {
  std::atomic<size_t> next = 0;
  std::atomic<size_t> done = 0;
  std::vector<std::exception_ptr> errors(count);
  const auto work = [&, flag = CancellationScope::current()] {
    const CancellationScope scope(flag);
    for (size_t index = next++; index < count; index = next++) {
      try {
        throw_if_cancelled();
        task(index);
      } catch (...) {
        errors[index] = std::current_exception();
        next = count;
      }
      ++done;
    }
  };
  const auto report = [&] {
    if (workers.on_progress) workers.on_progress(done, count);
  };

  // Each future joins its thread when it is destroyed.
  std::vector<std::future<void>> threads(
      std::min(count, workers.threads > 0 ? static_cast<size_t>(workers.threads) : usable_cores()));
  try {
    for (std::future<void>& thread : threads) thread = std::async(std::launch::async, work);
    for (const std::future<void>& thread : threads) {
      while (thread.wait_for(std::chrono::milliseconds(100)) == std::future_status::timeout) report();
    }
    report();
  } catch (...) {
    next = count;
    throw;
  }
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
}

}  // namespace gradwire
