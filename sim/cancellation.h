#pragma once

#include <atomic>

namespace gradwire {

// Not a std::exception, so that code which turns a failure into a result lets it pass.
struct Cancelled {};

// While it lives, work on this thread ends with Cancelled soon after the flag is raised. It is how a program that
// cannot simply be killed, such as a Python session, stops a simulation.
class CancellationScope {
 public:
  explicit CancellationScope(const std::atomic<bool>* flag);
  CancellationScope(const CancellationScope&) = delete;
  CancellationScope& operator=(const CancellationScope&) = delete;
  ~CancellationScope();

  // This thread's flag, or null, to hand to the threads that it starts.
  static const std::atomic<bool>* current();

 private:
  const std::atomic<bool>* outer_;
};

void throw_if_cancelled();

}  // namespace gradwire
