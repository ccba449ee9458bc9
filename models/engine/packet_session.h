#pragma once

#include <memory>
#include <vector>

#include "models/engine/packet_runner.h"
#include "models/engine/subprocess.h"
#include "sim/simulation.h"

namespace gradwire {

// One gradwire-packet that plays a job's calls on one fabric, in step with the job's simulation.
//
// A kernel starts up before it sends anything. So the packets may run ahead of the job by the shortest start-up, and
// no call that the job has yet to launch can have touched them. They stop sooner where a call ends.
class PacketSession : private Process {
 public:
  // All three must outlive this.
  PacketSession(Simulation& simulation, const nccl::Hardware& hardware, PacketRunner& packets)
      : simulation_(simulation), hardware_(hardware), packets_(packets) {}

  // Returns the call's number. All are added before any starts.
  size_t add(const KernelPlan& plan, int traffic_class);
  const PacketEffort& effort(size_t call) const { return calls_[call].effort; }
  void start(size_t call, int repeats, const Wakeup& done);

 private:
  struct PlayedCall {
    PacketCall identity;
    PacketEffort effort;
    Duration start_up;
    Duration launched;
    int repeats_left = 0;
    Wakeup done;
  };

  void open();
  void launch(size_t call);
  void wake_at(Duration time);
  void wake(uint32_t tag) override;
  void end_call();
  void run_ahead();

  Simulation& simulation_;
  const nccl::Hardware& hardware_;
  PacketRunner& packets_;
  std::vector<PacketWork> work_;  // Until the program has it.
  std::vector<PlayedCall> calls_;
  std::vector<std::string> link_names_;
  std::unique_ptr<Conversation> program_;
  std::string commands_;  // Not yet sent.
  Duration lookahead_;
  Duration reached_;  // The packets' time.
  PacketReport report_;
  int running_ = 0;
  uint32_t latest_wakeup_ = 0;  // Earlier ones are stale.
};

}  // namespace gradwire
