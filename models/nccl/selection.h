#pragma once

#include <vector>

#include "models/nccl/hardware.h"

namespace gradwire::nccl {

struct Candidate {
  Method method;
  double tuner_estimate_us = 0;
};

struct Selection {
  std::vector<Candidate> candidates;   // What NCCL may use, its own choice first.
  bool ignores_algo_variable = false;  // NCCL_ALGO allowed nothing that serves the call.
};

Selection select_methods(const Hardware& hardware, const Communicator& comm, Call call);

// How NCCL runs a call once its method is settled.
Choice choice_for(const Hardware& hardware, const Communicator& comm, Call call, Method method);

// From a kernel's launch to its first step.
Duration start_up_time(const Hardware& hardware, const Communicator& comm, Op op);

// The thread blocks of the call's kernel on each GPU.
int thread_blocks(const Hardware& hardware, const Communicator& comm, Op op, Choice choice);

}  // namespace gradwire::nccl
