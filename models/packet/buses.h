#pragma once

#include <deque>

#include "models/packet/schedule.h"

namespace gradwire::packet {

// NVLink and PCIe, which carry no packets here. A transfer goes in pieces, one after another, and a bus serves pieces
// in the order in which they come, so transfers take turns.
class Buses {
 public:
  static constexpr double kPieceBytes = 32768;

  explicit Buses(const Schedule& schedule) : rates_(schedule.bus_rates), free_at_(rates_.size()) {}

  // An equal leg that lasts as long as this object. Channels that share it keep it in the cache.
  const Schedule::Leg& shared(const Schedule::Leg& leg) { return *legs_.insert(leg).first; }
  // Returns when the piece will be through.
  Picoseconds reserve(const Schedule::Leg& leg, double bytes);
  // `leg` must outlive the transfer. `piece_begins` is told the share of the bytes that has begun to move.
  void move(const Schedule::Leg& leg, double bytes, Action done, std::function<void(double)> piece_begins = {});

 private:
  struct Transfer {
    const Schedule::Leg* leg;
    double bytes;
    double left;
    Action done;
    std::function<void(double)> piece_begins;
  };

  void move_piece(Transfer& transfer);

  std::vector<double> rates_;
  std::vector<Picoseconds> free_at_;
  std::set<Schedule::Leg> legs_;
  std::deque<Transfer> transfers_;
  std::vector<Transfer*> idle_;
};

}  // namespace gradwire::packet
