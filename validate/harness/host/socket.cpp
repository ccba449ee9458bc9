#include "host/socket.h"

#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <memory>
#include <stdexcept>
#include <thread>

namespace probe {
namespace {

using Clock = std::chrono::steady_clock;
using Addresses = std::unique_ptr<addrinfo, void (*)(addrinfo*)>;

constexpr int kSocketType = SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC;
constexpr uint32_t kLongestMessage = 1 << 24;

Addresses resolve(const std::string& host, int port, std::string& failure) {
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  const int status = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found);
  if (status != 0) failure = gai_strerror(status);
  return {found, freeaddrinfo};
}

void set_option(int fd, int level, int option, int value) { setsockopt(fd, level, option, &value, sizeof value); }

}  // namespace

Deadline after(double seconds) {
  return Clock::now() + std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(seconds));
}

Socket::~Socket() {
  if (fd_ >= 0) close(fd_);
}

Socket Socket::listen(const std::string& host, int port) {
  // A host's own name often resolves to a loopback address on that host alone, so the name is not bound.
  const bool local = host == "localhost" || host == "127.0.0.1" || host == "::1";
  std::string failure;
  for (const std::string& name : {local ? host : "::", local ? host : "0.0.0.0"}) {
    const Addresses addresses = resolve(name, port, failure);
    for (const addrinfo* address = addresses.get(); address != nullptr; address = address->ai_next) {
      Socket listener(socket(address->ai_family, kSocketType, 0));
      set_option(listener.fd_, SOL_SOCKET, SO_REUSEADDR, 1);
      if (address->ai_family == AF_INET6) set_option(listener.fd_, IPPROTO_IPV6, IPV6_V6ONLY, 0);
      if (bind(listener.fd_, address->ai_addr, address->ai_addrlen) == 0 && ::listen(listener.fd_, SOMAXCONN) == 0) {
        return listener;
      }
      failure = std::strerror(errno);
    }
  }
  throw std::runtime_error("cannot listen on port " + std::to_string(port) + " (" + failure +
                           "); choose another with --rendezvous HOST:PORT");
}

Socket Socket::connect(const std::string& host, int port, Deadline deadline) {
  constexpr double kAttemptSeconds = 5;
  std::string failure;
  do {
    const Addresses addresses = resolve(host, port, failure);
    for (const addrinfo* address = addresses.get(); address != nullptr; address = address->ai_next) {
      Socket peer(socket(address->ai_family, kSocketType, 0));
      int error = ::connect(peer.fd_, address->ai_addr, address->ai_addrlen) == 0 ? 0 : errno;
      if (error == EINPROGRESS) {
        error = ETIMEDOUT;
        socklen_t size = sizeof error;
        if (peer.wait(POLLOUT, std::min(deadline, after(kAttemptSeconds)))) {
          getsockopt(peer.fd_, SOL_SOCKET, SO_ERROR, &error, &size);
        }
      }
      if (error == 0) return peer;
      failure = std::strerror(error);
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  } while (Clock::now() < deadline);
  throw std::runtime_error("nothing answered at " + host + ':' + std::to_string(port) + " (" + failure + ')');
}

int Socket::port() const {
  sockaddr_in6 address{};  // both families keep the port in the same place
  socklen_t size = sizeof address;
  getsockname(fd_, reinterpret_cast<sockaddr*>(&address), &size);
  return ntohs(address.sin6_port);
}

Socket Socket::accept(Deadline deadline) const {
  while (wait(POLLIN, deadline)) {
    Socket peer(accept4(fd_, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (peer) return peer;
    if (errno == EMFILE) throw std::runtime_error("rank 0 needs a socket for each process: raise `ulimit -n`");
  }
  return {};
}

bool Socket::send(const std::string& message, Deadline deadline) const {
  set_option(fd_, IPPROTO_TCP, TCP_NODELAY, 1);
  const uint32_t length = htonl(message.size());
  const std::string frame = std::string(reinterpret_cast<const char*>(&length), sizeof length) + message;
  for (size_t done = 0; done < frame.size();) {
    if (!wait(POLLOUT, deadline)) return false;
    const ssize_t sent = ::send(fd_, frame.data() + done, frame.size() - done, MSG_NOSIGNAL);
    if (sent < 0 && errno != EAGAIN) return false;
    done += std::max<ssize_t>(sent, 0);
  }
  return true;
}

std::optional<std::string> Socket::receive(Deadline deadline) const {
  uint32_t length = 0;
  const auto header = read(sizeof length, deadline);
  if (!header) return std::nullopt;
  std::memcpy(&length, header->data(), sizeof length);
  return ntohl(length) <= kLongestMessage ? read(ntohl(length), deadline) : std::nullopt;
}

std::optional<std::string> Socket::read(size_t bytes, Deadline deadline) const {
  std::string data(bytes, '\0');
  for (size_t done = 0; done < bytes;) {
    if (!wait(POLLIN, deadline)) return std::nullopt;
    const ssize_t got = recv(fd_, data.data() + done, bytes - done, 0);
    if (got == 0 || (got < 0 && errno != EAGAIN)) return std::nullopt;
    done += std::max<ssize_t>(got, 0);
  }
  return data;
}

bool Socket::wait(short events, Deadline deadline) const {
  pollfd watched = {fd_, events, 0};
  int ready = 0;
  do {
    const int64_t left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now()).count();
    ready = poll(&watched, 1, static_cast<int>(std::max<int64_t>(left, 0)));
  } while (ready < 0 && errno == EINTR);
  return ready > 0;
}

}  // namespace probe
