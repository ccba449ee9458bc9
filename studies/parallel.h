#pragma once

#include <cstddef>
#include <functional>

namespace gradwire {

class Memo;

// How a study spreads its work, and who hears of it.
struct Workers {
  int threads = 0;  // 0 for every core that the process may use.
  // Called on the caller's own thread, about ten times a second. To cancel the study, throw from it.
  std::function<void(size_t done, size_t total)> on_progress;
  Memo* memo = nullptr;  // For its simulations to share.

  Workers sharing(Memo& shared) const { return {threads, on_progress, &shared}; }
};

// Calls `task` with each index below `count`, starting them in order. After an exception no more are started, and that
// of the lowest index is thrown once those under way have ended.
void parallel_for(size_t count, const std::function<void(size_t)>& task, const Workers& workers = {});

}  // namespace gradwire
