#pragma once

#include <map>
#include <optional>
#include <tuple>

#include "models/congestion/losses.h"
#include "models/congestion/roce_queue.h"
#include "sim/warning.h"

namespace gradwire {

// What queues and lost packets add to a call that has the fabric to itself, for the engines that have no packets.
// docs/packet.md compares it with the one that has.
class Congestion {
 public:
  struct Toll {
    Duration delay;
    Duration on_links;  // The part of that in which others cannot have its links either.
    Bottleneck::Kind kind = Bottleneck::Kind::kLossRecovery;  // The main reason.
    Warnings warnings;
  };

  // `hardware` must outlive this.
  Congestion(const nccl::Hardware& hardware, const PacketOptions& options, double socket_loss)
      : hardware_(hardware), options_(options), socket_loss_(socket_loss) {}

  // `time` is the call's without either, after its start-up, and `fullest` its fullest link.
  Toll toll(const KernelPlan& plan, const LinkLoads& loads, Duration time, FullestLink fullest);

 private:
  bool may_queue(const KernelPlan& plan, Duration time, FullestLink fullest) const;
  Toll toll_of_queue(const StandingQueue& queue);
  Toll toll_of_roce_queue(const StandingQueue& queue);
  Toll toll_of_tcp_queue(const StandingQueue& queue) const;
  void add_losses(const KernelPlan& plan, const LinkLoads& loads, Toll& toll);

  const nccl::Hardware& hardware_;
  PacketOptions options_;
  double socket_loss_;
  std::optional<RoceQueues> roce_queues_;  // Made on first use, so that a result lists only constants that it rests on.
  // A mean hardly depends on where a group sits: only on its ranks and nodes, and on whether it leaves a leaf.
  std::map<std::tuple<Call, nccl::Choice, int, int, bool>, std::optional<LossDelay>> loss_delays_;
};

}  // namespace gradwire
