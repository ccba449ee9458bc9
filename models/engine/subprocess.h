#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace gradwire {

// The path of an executable beside the running program, or else on PATH.
std::optional<std::string> find_program(const std::string& name);

// Runs a program on `input`, and passes each line of its standard output and error to `read_line`. Returns its exit
// status, or 128 plus the signal that ended it. If `read_line` throws, the program is killed.
int run_program(const std::string& path, std::string_view input,
                const std::function<void(const std::string&)>& read_line);

// A program that answers what it is told. It is killed with this object.
class Conversation {
 public:
  explicit Conversation(const std::string& path);
  Conversation(const Conversation&) = delete;
  ~Conversation();

  // The program must not answer at length before it has read all of this. If it has ended, nothing happens.
  void say(std::string_view text);
  // The next line of its standard output and error; empty once it has closed them.
  std::optional<std::string> listen();
  // Waits for its end. As run_program returns it.
  int status();

 private:
  struct Child;

  std::unique_ptr<Child> child_;
};

}  // namespace gradwire
