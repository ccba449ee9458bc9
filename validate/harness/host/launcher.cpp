#include "host/launcher.h"

#include "host/error.h"

namespace probe {
namespace {

constexpr int kDefaultPort = 29611;

// "gpu[007-012,020],cpu1" starts with gpu007.
std::string first_slurm_host(const std::string& list) {
  std::string host;
  for (size_t at = 0; at < list.size() && list[at] != ','; ++at) {
    if (list[at] != '[') {
      host += list[at];
      continue;
    }
    host += list.substr(at + 1, list.find_first_of(",-]", at) - at - 1);
    at = std::min(list.find(']', at), list.size());
  }
  return host;
}

void parse_address(const std::string& address, Launch& launch) {
  const size_t colon = address.rfind(':');
  const bool has_port = colon != std::string::npos && address.back() != ']';
  launch.host = has_port ? address.substr(0, colon) : address;
  if (has_port) launch.port = parse_count(address.substr(colon + 1), "the port of --rendezvous", 1);
  if (launch.host.size() > 2 && launch.host.front() == '[') launch.host = launch.host.substr(1, launch.host.size() - 2);
}

}  // namespace

Launch detect_launch(const Environment& environment, const std::string& rendezvous) {
  const auto has = [&](const char* name) { return environment.count(name) != 0; };
  Launch launch;
  // Innermost first: torchrun and mpirun are often started by srun. A batch script has no SLURM_STEP_NUM_TASKS.
  for (const auto& [rank, size] : {std::pair{"RANK", "WORLD_SIZE"},
                                   {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
                                   {"PMI_RANK", "PMI_SIZE"},
                                   {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"}}) {
    if (!has(rank) || !has(size)) continue;
    launch.rank = parse_count(environment.at(rank), rank, 0);
    launch.size = parse_count(environment.at(size), size, launch.rank + 1);
    break;
  }
  if (launch.size == 1) return launch;

  // MASTER_PORT itself is taken by torchrun's store.
  launch.port = has("MASTER_PORT") ? parse_count(environment.at("MASTER_PORT"), "MASTER_PORT", 1) + 1 : kDefaultPort;
  if (!rendezvous.empty()) {
    parse_address(rendezvous, launch);
  } else if (has("MASTER_ADDR")) {
    launch.host = environment.at("MASTER_ADDR");
  } else if (has("SLURM_STEP_NODELIST")) {
    launch.host = first_slurm_host(environment.at("SLURM_STEP_NODELIST"));
  }
  if (launch.host.empty()) {
    throw BadInput("this job has " + std::to_string(launch.size) +
                   " processes: name the host of rank 0 with --rendezvous HOST:PORT");
  }
  if (launch.port > 65535) throw BadInput("--rendezvous: port " + std::to_string(launch.port) + " is above 65535");
  return launch;
}

int first_device(int local_rank, int gpus, int visible) {
  if (visible == gpus) return 0;  // the launcher gave each process its own
  const int needed = (local_rank + 1) * gpus;
  if (needed <= visible) return local_rank * gpus;
  throw BadInput("the processes on this host need at least " + std::to_string(needed) + " GPUs, and it shows " +
                 std::to_string(visible) + ": start fewer, lower --gpus, or use --loopback for several ranks on one");
}

}  // namespace probe
