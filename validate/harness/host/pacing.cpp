// NCCL and its plugins offer no way to reach their sockets, so the program defines listen() and connect() itself,
// and the dynamic linker prefers these to the C library's.

#include "host/pacing.h"

#include <dlfcn.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <map>
#include <mutex>

namespace probe {
namespace {

struct Pacing {
  std::mutex mutex;
  std::vector<double> rates;
  std::map<in_port_t, size_t> connections;
  int paced = 0;
};

Pacing& pacing() {
  static auto* const state = new Pacing;  // never destroyed: NCCL's threads may outlive main
  return *state;
}

// 0 unless the address is IPv4 or IPv6, which keep the port in the same place.
in_port_t port_of(const sockaddr* address) {
  const bool is_ip = address->sa_family == AF_INET || address->sa_family == AF_INET6;
  return is_ip ? reinterpret_cast<const sockaddr_in*>(address)->sin_port : 0;
}

void forget_port_of(int listener) {
  sockaddr_storage storage{};
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof storage;
  getsockname(listener, address, &size);
  const std::lock_guard lock(pacing().mutex);
  pacing().connections.erase(port_of(address));
}

bool pace(int fd, in_port_t port) {
  Pacing& state = pacing();
  const std::lock_guard lock(state.mutex);
  if (state.rates.empty() || port == 0) return true;
  const size_t earlier = state.connections[port]++;
  const size_t index = state.rates.size() == 1 ? 0 : earlier;
  if (index >= state.rates.size()) return true;
  ++state.paced;
  const auto rate = static_cast<uint64_t>(state.rates[index]);
  return setsockopt(fd, SOL_SOCKET, SO_MAX_PACING_RATE, &rate, sizeof rate) == 0;
}

}  // namespace

void pace_new_sockets(std::vector<double> bytes_per_s) {
  const std::lock_guard lock(pacing().mutex);
  pacing().rates = std::move(bytes_per_s);
  pacing().connections.clear();
  pacing().paced = 0;
}

int paced_sockets() {
  const std::lock_guard lock(pacing().mutex);
  return pacing().paced;
}

}  // namespace probe

extern "C" int listen(int fd, int n) noexcept {
  static const auto real = reinterpret_cast<decltype(&listen)>(dlsym(RTLD_NEXT, "listen"));
  const int result = real(fd, n);
  if (result == 0) probe::forget_port_of(fd);
  return result;
}

extern "C" int connect(int fd, const sockaddr* addr, socklen_t len) {
  static const auto real = reinterpret_cast<decltype(&connect)>(dlsym(RTLD_NEXT, "connect"));
  return probe::pace(fd, probe::port_of(addr)) ? real(fd, addr, len) : -1;
}
