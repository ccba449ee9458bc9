// Threads need shared memory, which browsers deny to a page opened from disk.
#include "studies/parallel.h"

namespace gradwire {

void parallel_for(size_t count, const std::function<void(size_t)>& task, const Workers& workers) {
  for (size_t index = 0; index < count; ++index) {
    task(index);
    if (workers.on_progress) workers.on_progress(index + 1, count);
  }
}

}  // namespace gradwire
