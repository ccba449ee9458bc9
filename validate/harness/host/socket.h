#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <utility>

namespace probe {

using Deadline = std::chrono::steady_clock::time_point;
Deadline after(double seconds);

// A TCP socket that carries whole messages, and never waits past a deadline.
class Socket {
 public:
  Socket() = default;
  Socket(Socket&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Socket& operator=(Socket&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Socket();

  // On every interface, unless `host` is loopback by its spelling. Throws if the port is taken.
  static Socket listen(const std::string& host, int port);
  // Tries again until the deadline, since neither the listener nor its DNS name may exist yet. Then it throws.
  static Socket connect(const std::string& host, int port, Deadline deadline);

  explicit operator bool() const { return fd_ >= 0; }
  int port() const;
  // These give nothing, or false, if the deadline passes or the peer is gone.
  Socket accept(Deadline deadline) const;
  bool send(const std::string& message, Deadline deadline) const;
  std::optional<std::string> receive(Deadline deadline) const;

 private:
  explicit Socket(int fd) : fd_(fd) {}
  bool wait(short events, Deadline deadline) const;
  std::optional<std::string> read(size_t bytes, Deadline deadline) const;

  int fd_ = -1;
};

}  // namespace probe
