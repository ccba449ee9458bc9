#pragma once

#include <functional>
#include <optional>

#include "models/engine/packet_call.h"
#include "models/engine/packet_schedule.h"
#include "models/engine/shortcuts.h"
#include "models/group.h"

namespace gradwire {

// Plays as few of a lone call's packets as its shortcuts allow.
//
//   fold:          traffic that shares no port is split into parts, and of parts that are alike one is played.
//   skip_periods:  a long call is played at three short lengths, and extended if they show one steady pace.
//
// Marks, drops and losses are left to chance, so parts that meet them are not alike and no pace is steady. Neither
// shortcut is tried where those can be foreseen, and both are given up where they turn up all the same.
class ShortenedCall {
 public:
  // Is told which share of the call's packets the run stands for, for showing progress.
  using Play = std::function<PacketRun(const PacketWork& work, double share)>;

  struct Outcome {
    PacketRun run;
    bool is_one_sample = false;  // One part's luck stands for that of all, because the whole would take long.
  };

  ShortenedCall(const KernelPlan& plan, const PacketOptions& options, const Shortcuts& shortcuts);

  // All of its packets, and the seconds that they take if the shortcuts hold.
  PacketEffort effort() const;
  Outcome play(const Play& play) const;

 private:
  std::optional<PacketRun> play_steady(const PacketWork& work, const Play& play) const;

  PacketWork whole_;
  PacketEffort whole_effort_;
  std::optional<PacketWork> folded_;
  double seconds_ = 0;   // For the folded work, or else the whole.
  int64_t length_ = 0;   // Of its longest loop,
  int64_t settled_ = 0;  // and the shortest length that is played. Zero if it is not shortened.
};

}  // namespace gradwire
