#include "sim/error.h"

namespace gradwire {
namespace {

std::string prefix(const std::string& part) { return part.empty() ? "" : part + ": "; }

}  // namespace

InputError::InputError(Parts parts)
    : std::runtime_error(prefix(parts.origin) + prefix(parts.key) + prefix(parts.value) + parts.advice),
      parts_(std::move(parts)) {}

InputError InputError::within(const std::string& origin) const {
  Parts parts = parts_;
  parts.origin = parts.origin.empty() ? origin : prefix(origin) + parts.origin;
  return InputError(std::move(parts));
}

void fail_precondition(const char* what) {
  throw std::logic_error(std::string("internal error, please report it: expected that ") + what);
}

}  // namespace gradwire
