#include "sim/cancellation.h"

#include <utility>

namespace gradwire {
namespace {

// No result depends on it, and passing it as an argument would touch every signature down to the event loop.
thread_local const std::atomic<bool>* cancellation_flag = nullptr;

}  // namespace

CancellationScope::CancellationScope(const std::atomic<bool>* flag) : outer_(std::exchange(cancellation_flag, flag)) {}

CancellationScope::~CancellationScope() { cancellation_flag = outer_; }

const std::atomic<bool>* CancellationScope::current() { return cancellation_flag; }

void throw_if_cancelled() {
  if (cancellation_flag != nullptr && *cancellation_flag) throw Cancelled();
}

}  // namespace gradwire
