#pragma once

#include <map>
#include <memory>
#include <optional>

#include "models/cost.h"
#include "models/nccl/hardware.h"

namespace gradwire {

// A communicator, with what has been worked out about it. It serves the one Network that made it.
class Group {
 public:
  Group() = default;
  explicit Group(nccl::Communicator comm) : comm_(std::move(comm)) {}

  const nccl::Communicator& communicator() const { return comm_; }

 private:
  friend struct KernelPlan;

  nccl::Communicator comm_;
  std::map<std::pair<Op, nccl::Choice>, std::shared_ptr<const LinkLoads>> link_loads_;
  // The last wiring built: a sweep or a step mostly asks for several sizes of one.
  std::pair<Op, nccl::Choice> wired_;
  std::optional<Wiring> wiring_;
};

// A call on two ranks or more, with all that NCCL has decided about it. The wiring is costly, so it is built on demand.
struct KernelPlan {
  const nccl::Hardware& hardware;
  Group& group;
  Call call;
  nccl::Choice choice;
  Chunking chunking;  // Of all its repeats together.
  Duration start_up;  // From the kernel's launch to its first step.
  int repeats = 1;    // Calls queued back to back.

  const nccl::Communicator& comm() const { return group.communicator(); }
  // Valid until another plan on the same group asks for its own.
  const Wiring& wiring() const;
  const std::shared_ptr<const LinkLoads>& link_loads() const;
};

}  // namespace gradwire
