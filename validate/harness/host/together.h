#pragma once

#include <functional>
#include <string>
#include <vector>

namespace probe {

// Ends the process with a message. Unwinding is no way out while a rank is stuck in NCCL: freeing its memory would
// wait for its kernel.
using Fatal = std::function<void(const std::string&)>;

// Runs work(i) for each ranks[i], all at once. Calls `fatal`, naming the ranks and `what`, as soon as one throws
// or the time is up.
void run_together(const std::vector<int>& ranks, const std::string& what, double timeout_s,
                  const std::function<void(size_t)>& work, const Fatal& fatal);

}  // namespace probe
