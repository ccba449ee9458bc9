#pragma once

#include <optional>

#include "models/group.h"

namespace gradwire {

// The port of a switch where a call's senders offer more than it carries. Bytes are those on the wire.
struct StandingQueue {
  double capacity = 0;   // Bytes a second.
  double line_rate = 0;  // Of a sender's port.
  double overload = 1;   // What the senders could offer, over the capacity.
  double flows = 1;      // Queue pairs, or connections of sockets, that send at once.
  int batches = 1;       // Sets of such flows, which follow each other.
  double bytes = 0;      // Of each flow.
  double window = 0;     // What NCCL's buffers let each have under way.
  int links = 1;         // That are about as full as this one.
  Duration cable_delay;
  // The share of its senders' bytes that take it. The rest has a free way, and leaves them more room once it is
  // through.
  double share = 1;
  bool is_recurring = false;  // Its flows have met this queue before, as a job's have.
};

// The worst one, if there is any. It follows from the links' loads alone, and so needs no wiring.
std::optional<StandingQueue> standing_queue(const KernelPlan& plan, const LinkLoads& loads);

// What a switch holds in that queue before it pauses the senders, or else before it drops.
double bytes_until_pause(const StandingQueue& queue, const Constants& constants);
double bytes_until_drop(const StandingQueue& queue, const Constants& constants);

// What a long cable adds to crossing this link of the cluster.
Duration cable_delay(const Cluster& cluster, ResourceId link);

// Seconds for which a queue pair waits for an acknowledgement before it sends again. Zero is for ever.
double verbs_timeout(const nccl::Settings& settings);

}  // namespace gradwire
