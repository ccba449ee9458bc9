#include "models/engine/subprocess.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <boost/process/child.hpp>
#include <boost/process/exe.hpp>
#include <boost/process/io.hpp>
#include <boost/process/pipe.hpp>
#include <boost/process/search_path.hpp>
#include <csignal>
#include <cstdio>
#include <memory>
#include <sstream>
#include <system_error>

#include "sim/cancellation.h"

namespace gradwire {
namespace {

namespace process = boost::process;

struct FileCloser {
  void operator()(std::FILE* file) const { static_cast<void>(std::fclose(file)); }
};

[[noreturn]] void throw_errno(const char* what) { throw std::system_error(errno, std::generic_category(), what); }

// The input goes in a file, because writing to a pipe could block, or raise SIGPIPE.
std::unique_ptr<std::FILE, FileCloser> file_in_memory(std::string_view text) {
  std::unique_ptr<std::FILE, FileCloser> file(fdopen(memfd_create("input", MFD_CLOEXEC), "w+"));
  if (!file || std::fwrite(text.data(), 1, text.size(), file.get()) != text.size() || std::fflush(file.get()) != 0 ||
      lseek(fileno(file.get()), 0, SEEK_SET) != 0)
    throw_errno("cannot hold a program's input");
  return file;
}

// Boost's own pipes pass to the children of other threads, which would hold them open.
process::pipe uninherited_pipe() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throw_errno("cannot make a pipe");
  return process::pipe(ends[0], ends[1]);
}

// Unlike a pipe, a socket can be written to after its reader has gone without raising SIGPIPE.
process::pipe uninherited_socket() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) throw_errno("cannot make a socket pair");
  return process::pipe(ends[0], ends[1]);
}

int wait_for(process::child& child) {
  child.wait();
  const int status = child.native_exit_code();
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

// child::terminate does not wait, and so leaves a zombie.
void kill_and_wait(process::child& child) {
  std::error_code ignored;
  if (!child.running(ignored)) return;
  kill(child.id(), SIGKILL);
  child.wait(ignored);
}

}  // namespace

std::optional<std::string> find_program(const std::string& name) {
  boost::system::error_code ignored;
  std::vector folders{boost::filesystem::read_symlink("/proc/self/exe", ignored).parent_path()};
  const char* const variable = std::getenv("PATH");
  std::istringstream listed(variable != nullptr ? variable : "");
  for (std::string folder; std::getline(listed, folder, ':');) folders.emplace_back(folder);
  // An empty entry would stand for the working directory.
  std::erase(folders, boost::filesystem::path());
  const boost::filesystem::path found = process::search_path(name, folders);
  return found.empty() ? std::nullopt : std::optional(found.string());
}

int run_program(const std::string& path, std::string_view input,
                const std::function<void(const std::string&)>& read_line) {
  const auto file = file_in_memory(input);
  process::ipstream output(uninherited_pipe());
  std::error_code error;
  process::child child(process::exe = path, (process::std_in < file.get()),
                       (process::std_out & process::std_err) > output, error);
  if (error) throw std::system_error(error, "cannot start " + path);
  try {
    for (std::string line; std::getline(output, line);) {
      throw_if_cancelled();
      read_line(line);
    }
  } catch (...) {
    kill_and_wait(child);
    throw;
  }
  return wait_for(child);
}

struct Conversation::Child {
  process::pipe input = uninherited_socket();
  process::ipstream output{uninherited_pipe()};
  process::child running;
};

Conversation::Conversation(const std::string& path) : child_(std::make_unique<Child>()) {
  std::error_code error;
  child_->running = process::child(process::exe = path, (process::std_in < child_->input),
                                   (process::std_out & process::std_err) > child_->output, error);
  if (error) throw std::system_error(error, "cannot start " + path);
}

Conversation::~Conversation() { kill_and_wait(child_->running); }

void Conversation::say(std::string_view text) {
  while (!text.empty()) {
    const ssize_t sent = send(child_->input.native_sink(), text.data(), text.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) return;
    if (sent > 0) text.remove_prefix(sent);
  }
}

std::optional<std::string> Conversation::listen() {
  throw_if_cancelled();
  std::string line;
  return std::getline(child_->output, line) ? std::optional(std::move(line)) : std::nullopt;
}

int Conversation::status() { return wait_for(child_->running); }

}  // namespace gradwire
