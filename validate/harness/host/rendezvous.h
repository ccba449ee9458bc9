#pragma once

#include <string>
#include <vector>

#include "host/launcher.h"
#include "host/socket.h"

namespace probe {

// The processes of a job, each connected to rank 0. All must make the same calls in the same order. If some are
// missing or fall silent, every other throws an error that names them.
class Rendezvous {
 public:
  Rendezvous(const Launch& launch, double timeout_s);

  // Rank 0 gets every process's message in rank order, and the others get nothing.
  std::vector<std::string> gather(const std::string& message);
  // Each process gets its own of rank 0's messages.
  std::string scatter(const std::vector<std::string>& messages);
  std::string broadcast(const std::string& message);
  // Tells the others why rank 0 gives up, and throws the same.
  [[noreturn]] void abort(const std::string& reason);

 private:
  void admit_all();
  void admit(Socket peer, const std::string& greeting);
  void join();
  void send_to_root(const std::string& message);

  Launch launch_;
  double timeout_s_;
  std::vector<Socket> peers_;  // by rank
};

// "rank 3", or "ranks 1, 4-7".
std::string name_ranks(const std::vector<int>& ascending);

}  // namespace probe
