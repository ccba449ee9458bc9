#include "models/engine/subprocess.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <filesystem>
#include <sstream>
#include <system_error>
#include <utility>

#include "sim/cancellation.h"

namespace gradwire {
namespace {

// Repeats a system call that a signal interrupts, and throws if it fails.
template <class Call>
auto system_call(const char* what, Call call) {
  while (true) {
    const auto result = call();
    if (result >= 0) return result;
    if (errno != EINTR) throw std::system_error(errno, std::generic_category(), what);
  }
}

class Descriptor {
 public:
  explicit Descriptor(int opened) : number(opened) {}
  Descriptor(const Descriptor&) = delete;
  ~Descriptor() { close(number); }

  const int number;
};

class ChildProcess {
 public:
  // Takes over `output`, so that its pipe closes when the child ends.
  ChildProcess(std::string path, const Descriptor& input, Descriptor output) {
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, input.number, STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, output.number, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, output.number, STDERR_FILENO);
    const std::array<char*, 2> arguments{path.data(), nullptr};
    const int error = posix_spawn(&id_, path.c_str(), &actions, nullptr, arguments.data(), environ);
    posix_spawn_file_actions_destroy(&actions);
    if (error != 0) throw std::system_error(error, std::generic_category(), "cannot start " + path);
  }
  ChildProcess(const ChildProcess&) = delete;
  ~ChildProcess() {
    if (id_ == 0) return;
    kill(id_, SIGKILL);
    waitpid(id_, nullptr, 0);
  }

  int wait() {
    int status = 0;
    system_call("waitpid", [&, id = std::exchange(id_, 0)] { return waitpid(id, &status, 0); });
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
  }

 private:
  pid_t id_ = 0;
};

}  // namespace

std::optional<std::string> find_program(const std::string& name) {
  std::error_code ignored;
  const auto is_program = [&ignored](const std::filesystem::path& path) {
    return path.has_parent_path() && std::filesystem::is_regular_file(path, ignored) && access(path.c_str(), X_OK) == 0;
  };
  std::filesystem::path beside = std::filesystem::read_symlink("/proc/self/exe", ignored).parent_path() / name;
  if (is_program(beside)) return beside;
  const char* const variable = std::getenv("PATH");
  std::istringstream folders(variable != nullptr ? variable : "");
  for (std::string folder; std::getline(folders, folder, ':');) {
    if (auto path = std::filesystem::path(folder) / name; is_program(path)) return path;
  }
  return std::nullopt;
}

int run_program(const std::string& path, std::string_view input,
                const std::function<void(const std::string&)>& read_line) {
  // A file in memory, because writing to a pipe could block, or raise SIGPIPE.
  const Descriptor file(system_call("memfd_create", [] { return memfd_create("input", MFD_CLOEXEC); }));
  while (!input.empty())
    input.remove_prefix(system_call("write", [&] { return write(file.number, input.data(), input.size()); }));
  lseek(file.number, 0, SEEK_SET);

  std::array<int, 2> ends{};
  system_call("pipe", [&] { return pipe2(ends.data(), O_CLOEXEC); });
  const Descriptor output(ends[0]);
  ChildProcess child(path, file, Descriptor(ends[1]));

  std::string line;
  std::array<char, 4096> buffer{};
  while (const size_t count = system_call("read", [&] { return read(output.number, buffer.data(), buffer.size()); })) {
    throw_if_cancelled();
    for (const char letter : std::string_view(buffer.data(), count)) {
      letter == '\n' ? read_line(std::exchange(line, {})) : line.push_back(letter);
    }
  }
  if (!line.empty()) read_line(line);
  return child.wait();
}

}  // namespace gradwire
