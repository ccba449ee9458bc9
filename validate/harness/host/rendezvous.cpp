#include "host/rendezvous.h"

#include <sys/resource.h>

#include <algorithm>
#include <sstream>
#include <stdexcept>

namespace probe {
namespace {

constexpr const char* kGreeting = "gradwire-probe/1";
constexpr char kData = 'D';
constexpr char kAbort = 'A';
constexpr double kGreetingSeconds = 5;

void allow_many_sockets() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

std::string within(double seconds) {
  std::ostringstream text;
  text << "within " << seconds << " s";
  return text.str();
}

}  // namespace

Rendezvous::Rendezvous(const Launch& launch, double timeout_s)
    : launch_(launch), timeout_s_(timeout_s), peers_(launch.size) {
  if (launch.size == 1) return;
  if (launch.rank == 0) {
    admit_all();
  } else {
    join();
  }
  broadcast("");
}

void Rendezvous::admit_all() {
  allow_many_sockets();
  const Socket listener = Socket::listen(launch_.host, launch_.port);
  const Deadline deadline = after(timeout_s_);
  const auto missing = [&] {
    std::vector<int> ranks;
    for (int rank = 1; rank < launch_.size; ++rank) {
      if (!peers_[rank]) ranks.push_back(rank);
    }
    return ranks;
  };
  while (!missing().empty()) {
    Socket peer = listener.accept(deadline);
    if (!peer) {
      abort(name_ranks(missing()) + " of " + std::to_string(launch_.size) + " did not reach " + launch_.host + ':' +
            std::to_string(launch_.port) + ' ' + within(timeout_s_));
    }
    const std::string greeting = peer.receive(std::min(deadline, after(kGreetingSeconds))).value_or("");
    admit(std::move(peer), greeting);
  }
}

void Rendezvous::admit(Socket peer, const std::string& greeting) {
  std::istringstream words(greeting);
  std::string protocol;
  int rank = 0;
  int size = 0;
  if (!(words >> protocol >> rank >> size) || protocol != kGreeting) return;  // a health check, perhaps
  if (size == launch_.size && rank > 0 && rank < size && !peers_[rank]) {
    peers_[rank] = std::move(peer);
    return;
  }
  peers_.push_back(std::move(peer));  // so that it hears why
  abort(size == launch_.size ? "two processes claim rank " + std::to_string(rank)
                             : "rank " + std::to_string(rank) + " expects " + std::to_string(size) +
                                   " processes, and rank 0 expects " + std::to_string(launch_.size));
}

void Rendezvous::join() {
  try {
    peers_[0] = Socket::connect(launch_.host, launch_.port, after(timeout_s_));
  } catch (const std::runtime_error& error) {
    throw std::runtime_error("rank 0 is missing: " + std::string(error.what()) + ' ' + within(timeout_s_));
  }
  send_to_root(std::string(kGreeting) + ' ' + std::to_string(launch_.rank) + ' ' + std::to_string(launch_.size));
}

void Rendezvous::send_to_root(const std::string& message) {
  if (!peers_[0].send(message, after(timeout_s_))) throw std::runtime_error("rank 0 has stopped");
}

std::vector<std::string> Rendezvous::gather(const std::string& message) {
  if (launch_.rank != 0) {
    send_to_root(message);
    return {};
  }
  const Deadline deadline = after(timeout_s_);
  std::vector<std::string> messages = {message};
  std::vector<int> silent;
  for (int rank = 1; rank < launch_.size; ++rank) {
    const auto received = peers_[rank].receive(deadline);
    if (!received) silent.push_back(rank);
    messages.push_back(received.value_or(""));
  }
  if (!silent.empty()) abort(name_ranks(silent) + " stopped, or did not answer " + within(timeout_s_));
  return messages;
}

std::string Rendezvous::scatter(const std::vector<std::string>& messages) {
  if (launch_.rank == 0) {
    // A rank that has gone is named by the next gather.
    for (int rank = 1; rank < launch_.size; ++rank) peers_[rank].send(kData + messages.at(rank), after(timeout_s_));
    return messages.at(0);
  }
  // Longer than rank 0 waits, so that its account of who is missing arrives first.
  const auto reply = peers_[0].receive(after(2 * timeout_s_));
  if (!reply || reply->empty()) throw std::runtime_error("rank 0 stopped, or did not answer " + within(2 * timeout_s_));
  if (reply->front() == kAbort) throw std::runtime_error(reply->substr(1));
  return reply->substr(1);
}

std::string Rendezvous::broadcast(const std::string& message) {
  return scatter(std::vector<std::string>(launch_.rank == 0 ? launch_.size : 0, message));
}

void Rendezvous::abort(const std::string& reason) {
  const Deadline deadline = after(kGreetingSeconds);
  for (const Socket& peer : peers_) {
    if (peer) peer.send(kAbort + reason, deadline);
  }
  throw std::runtime_error(reason);
}

std::string name_ranks(const std::vector<int>& ascending) {
  std::vector<std::string> runs;
  for (size_t first = 0, last = 0; first < ascending.size(); first = ++last) {
    while (last + 1 < ascending.size() && ascending[last + 1] == ascending[last] + 1) ++last;
    runs.push_back(std::to_string(ascending[first]) + (last > first ? '-' + std::to_string(ascending[last]) : ""));
  }
  return (ascending.size() == 1 ? "rank " : "ranks ") + join(runs);
}

}  // namespace probe
