#pragma once

#include <stdexcept>
#include <string>

namespace gradwire {

// The user's input cannot be simulated. The message reads "origin: key: value: advice", without the empty parts.
class InputError : public std::runtime_error {
 public:
  struct Parts {
    std::string key;     // Its dotted path, such as "cluster.node.gpus".
    std::string value;   // As the user wrote it.
    std::string advice;  // What is wrong, and the fix.
    std::string origin;  // The file, variant or flag that the key came from.
  };

  explicit InputError(Parts parts);
  // For what no one key is to blame for.
  explicit InputError(std::string advice) : InputError(Parts{.advice = std::move(advice)}) {}
  InputError(std::string key, std::string advice) : InputError(Parts{std::move(key), "", std::move(advice)}) {}
  InputError(std::string key, std::string value, std::string advice)
      : InputError(Parts{std::move(key), std::move(value), std::move(advice)}) {}

  const Parts& parts() const { return parts_; }
  // The same error, with `origin` before any that it has.
  InputError within(const std::string& origin) const;

 private:
  Parts parts_;
};

// The input was valid, but the simulation could not finish.
class SimulationError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

[[noreturn]] void fail_precondition(const char* what);

// A caller's mistake, never a user's. It is checked in every build, since a wrong number is worse than a slow one.
inline void precondition(bool holds, const char* what) {
  if (!holds) fail_precondition(what);
}

}  // namespace gradwire
