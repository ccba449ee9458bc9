#pragma once

#include <string>

#include "host/text.h"

namespace probe {

// This process's place in its job.
struct Launch {
  int rank = 0;
  int size = 1;
  std::string host;  // where rank 0 listens
  int port = 0;
};

// Reads the variables of torchrun, Open MPI, MPICH or srun. `rendezvous` is the flag's value, and may be empty.
Launch detect_launch(const Environment& environment, const std::string& rendezvous);

// The first of `gpus` devices for the process that is `local_rank` on its host.
int first_device(int local_rank, int gpus, int visible);

}  // namespace probe
