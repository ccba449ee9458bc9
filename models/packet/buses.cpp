#include "models/packet/buses.h"

#include <algorithm>

namespace gradwire::packet {

Picoseconds Buses::reserve(const Schedule::Leg& leg, double bytes) {
  const Picoseconds now = Clock::now();
  Picoseconds end = now + from_seconds(bytes / leg.cap);
  for (const Schedule::BusUse& use : leg.uses) {
    Picoseconds& free_at = free_at_[use.bus];
    free_at = std::max(now, free_at) + from_seconds(bytes * use.coefficient / rates_[use.bus]);
    end = std::max(end, free_at);
  }
  return end;
}

void Buses::move(const Schedule::Leg& leg, double bytes, Action done, std::function<void(double)> piece_begins) {
  if (idle_.empty()) idle_.push_back(&transfers_.emplace_back());
  Transfer& transfer = *idle_.back();
  idle_.pop_back();
  transfer = {&leg, bytes, bytes, std::move(done), std::move(piece_begins)};
  move_piece(transfer);
}

void Buses::move_piece(Transfer& transfer) {
  const double piece = std::min(transfer.left, kPieceBytes);
  transfer.left -= piece;
  Clock::at(reserve(*transfer.leg, piece), [this, &transfer] {
    if (transfer.left > 0) return move_piece(transfer);
    const Action done = std::move(transfer.done);
    idle_.push_back(&transfer);
    done();
  });
  if (transfer.piece_begins) transfer.piece_begins(transfer.left > 0 ? 1 - transfer.left / transfer.bytes : 1);
}

}  // namespace gradwire::packet
