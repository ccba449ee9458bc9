#include "models/nccl/selection.h"

#include <algorithm>

#include "models/nccl/chunking.h"
#include "models/nccl/eligibility.h"
#include "models/nccl/tuner.h"

namespace gradwire::nccl {
namespace {

bool is_point_to_point(Op op) { return op == Op::kAllToAll || op == Op::kSendRecv || op == Op::kSend; }

Method point_to_point_method(const Settings& settings, const Communicator& comm, Call call) {
  // LL needs buffers that network connections do not have.
  const Bytes each = call.op == Op::kAllToAll ? call.size / comm.ranks() : call.size;
  const bool is_small =
      comm.nodes() == 1 && each.count() <= settings.integer("NCCL_P2P_LL_THRESHOLD", 16384, 0, 1 << 30);
  return {Algorithm::kP2p, is_small ? Protocol::kLl : Protocol::kSimple};
}

}  // namespace

Selection select_methods(const Hardware& hardware, const Communicator& comm, Call call) {
  if (comm.ranks() < 2) return {.candidates = {Candidate()}};
  if (is_point_to_point(call.op)) return {.candidates = {{point_to_point_method(hardware.settings, comm, call)}}};

  const Eligible eligible = eligible_methods(hardware.cluster, hardware.settings, comm, call);
  Selection selection{.ignores_algo_variable = eligible.ignores_algo_variable};
  if (eligible.methods.front().algorithm == Algorithm::kSwitchMl) {
    selection.candidates.push_back({eligible.methods.front()});
    return selection;
  }
  const Tuner tuner(hardware.cluster, hardware.settings, comm);
  selection.candidates.reserve(eligible.methods.size());
  for (const Method method : eligible.methods)
    selection.candidates.push_back({method, tuner.estimate_us(call, method)});
  std::ranges::stable_sort(selection.candidates, {}, &Candidate::tuner_estimate_us);
  return selection;
}

Choice choice_for(const Hardware& hardware, const Communicator& comm, Call call, Method method) {
  const bool widens = method.algorithm == Algorithm::kSwitchMl;
  return {.method = method,
          .channels = comm.ranks() < 2 ? 0 : channels_for(hardware.settings, comm, call, method),
          .widening = widens ? std::max(1, SwitchMlSpec::kElementBytes / call.value_bytes) : 1};
}

Duration start_up_time(const Hardware& hardware, const Communicator& comm, Op op) {
  const Constants& constants = hardware.constants;
  const Gpu& gpu = hardware.cluster.gpu(comm.gpus.front());
  const Duration kernel = constants.duration(constants.name_for("nccl", gpu.architecture, "start_up"));
  if (op != Op::kAllToAll || comm.nodes() == 1) return kernel;
  return kernel + constants.duration("nccl.p2p.peer_set_up") * (comm.ranks() - comm.most_members);
}

int thread_blocks(const Hardware& hardware, const Communicator& comm, Op op, Choice choice) {
  if (!is_point_to_point(op)) return choice.channels;
  const int peers = op == Op::kAllToAll ? comm.ranks() : 1;
  return std::min(peers * choice.channels, p2p_channels(hardware.settings, comm));
}

}  // namespace gradwire::nccl
