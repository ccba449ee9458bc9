#include "models/packet/fabric.h"

#include <algorithm>

namespace gradwire::packet {

void Counters::add(const Counters& other, int64_t copies) {
  for (const auto count : {&Counters::packets, &Counters::retransmissions, &Counters::timeouts, &Counters::drops,
                           &Counters::losses, &Counters::pauses, &Counters::paused, &Counters::marks, &Counters::cnps,
                           &Counters::sums, &Counters::wrong_sums})
    this->*count += copies * other.*count;
  note_queue(other.max_queue, other.deepest_link);
}

Fabric::Fabric(const Schedule& schedule)
    : class_weights_(schedule.class_weights),
      ports_(schedule.links.size()),
      lanes_(ports_.size() * class_weights_.size()),
      free_buffers_(schedule.switch_buffers),
      port_rate_(schedule.number("port_rate")),
      buffer_share_(schedule.number("buffer_share")),
      full_frame_(schedule.number("mtu") + schedule.number("header")),
      has_pfc_(schedule.number("pfc") > 0),
      loss_(schedule.number("loss")),
      ecn_low_(schedule.number("ecn.low")),
      ecn_high_(schedule.number("ecn.high")),
      ecn_probability_(schedule.number("ecn.probability")),
      random_(schedule.integer("seed")) {
  for (size_t link = 0; link < ports_.size(); ++link) {
    static_cast<Schedule::Link&>(ports_[link]) = schedule.links[link];
    ports_[link].lanes = &lanes_[link * class_weights_.size()];
  }
  for (size_t lane = 0; lane < lanes_.size(); ++lane) lanes_[lane].port = &ports_[lane / class_weights_.size()];
}

Frame& Fabric::keep(Frame frame) {
  if (spare_frames_.empty()) return frames_.emplace_back(std::move(frame));
  Frame& kept = *spare_frames_.back();
  spare_frames_.pop_back();
  return kept = std::move(frame);
}

void Fabric::forward(Frame& frame) {
  Lane& lane = lane_of(frame, frame.hop);
  Port& port = *lane.port;
  if (frame.is_urgent) {
    port.urgent.push(frame);
  } else if (port.owner < 0 || admit(lane, frame)) {
    lane.queue.push(frame);
  } else {
    ++frame.account->counters.drops;
    spare_frames_.push_back(&frame);
  }
  transmit(port);
}

void Fabric::offer(size_t link, const Account& account, Sender& sender) {
  ports_[link].lanes[account.traffic_class].senders.push(sender);
  transmit(ports_[link]);
}

// A dynamic threshold: a share of what is free, for each port that the link stands for, above a small reserve.
double Fabric::allowance(const Port& port, int64_t owner) const {
  const double ports = std::max(1.0, port.rate / port_rate_);
  return 2 * full_frame_ + buffer_share_ * ports * std::max(0.0, free_buffers_[owner]);
}

void Fabric::change_queue(Lane& lane, int64_t bytes) {
  Port& port = *lane.port;
  const Picoseconds now = Clock::now();
  port.byte_seconds += static_cast<double>(port.queued_bytes) * in_seconds(now - port.queue_changed);
  port.queue_changed = now;
  port.queued_bytes += bytes;
  lane.queued_bytes += bytes;
  free_buffers_[port.owner] -= static_cast<double>(bytes);
}

// With PFC, what arrives after a pause goes to the port's headroom, which is taken to be large enough.
bool Fabric::admit(Lane& lane, const Frame& frame) {
  const Port& port = *lane.port;
  if (!has_pfc_ && static_cast<double>(lane.queued_bytes + frame.bytes) > allowance(port, port.owner)) return false;
  change_queue(lane, frame.bytes);
  frame.account->counters.note_queue(port.queued_bytes, (*frame.route)[frame.hop]);
  if (!has_pfc_ || frame.hop == 0) return true;
  Lane& upstream = lane_of(frame, frame.hop - 1);
  upstream.held_downstream += frame.bytes;
  if (upstream.is_told_to_pause) return true;
  if (static_cast<double>(upstream.held_downstream) > allowance(*upstream.port, port.owner)) {
    upstream.pauser = &frame.account->counters;
    tell_to_pause(upstream, true);
  }
  return true;
}

void Fabric::release(Lane& lane, Frame& frame) {
  const Port& port = *lane.port;
  change_queue(lane, -frame.bytes);
  // ECN's thresholds grow with a link's rate, so they are times.
  const double wait = static_cast<double>(lane.queued_bytes) / port.rate;
  if (!frame.is_marked && wait > ecn_low_ &&
      (wait > ecn_high_ || happens(ecn_probability_ * (wait - ecn_low_) / (ecn_high_ - ecn_low_)))) {
    frame.is_marked = true;
    ++frame.account->counters.marks;
  }
  if (!has_pfc_ || frame.hop == 0) return;
  Lane& upstream = lane_of(frame, frame.hop - 1);
  upstream.held_downstream -= frame.bytes;
  if (!upstream.is_told_to_pause) return;
  if (static_cast<double>(upstream.held_downstream) <= allowance(*upstream.port, port.owner) - 2 * full_frame_)
    tell_to_pause(upstream, false);
}

void Fabric::tell_to_pause(Lane& upstream, bool pauses) {
  upstream.is_told_to_pause = pauses;
  Clock::after(upstream.port->delay, [this, &upstream] {
    upstream.is_paused = !upstream.is_paused;
    if (upstream.is_paused) {
      ++upstream.pauser->pauses;
      upstream.paused_since = Clock::now();
    } else {
      upstream.pauser->paused += Clock::now() - upstream.paused_since;
      transmit(*upstream.port);
    }
  });
}

Fabric::Lane* Fabric::next_lane(const Port& port) const {
  Lane* next = nullptr;
  for (Lane* lane = port.lanes; lane != port.lanes + class_weights_.size(); ++lane) {
    if (lane->has_work() && (next == nullptr || lane->turn < next->turn)) next = lane;
  }
  return next;
}

Frame* Fabric::next_frame(Port& port) {
  if (!port.urgent.empty()) return &port.urgent.pop();
  Lane& lane = *next_lane(port);
  Frame* frame = nullptr;
  if (!lane.queue.empty()) {
    frame = &lane.queue.pop();
    if (port.owner >= 0) release(lane, *frame);
  } else if (std::optional<Frame> fresh = lane.senders.pop().take_frame()) {
    frame = &keep(std::move(*fresh));
  }
  if (frame != nullptr && class_weights_.size() > 1) {
    port.turn = std::max(port.turn, lane.turn);
    lane.turn = port.turn + static_cast<double>(frame->bytes) / class_weights_[frame->account->traffic_class];
  }
  return frame;
}

// A port with no backlog needs no event for the end of its frame.
void Fabric::transmit(Port& port) {
  if (port.will_wake) return;
  port.will_wake = true;  // A sender offers again from within take_frame().
  const Picoseconds now = Clock::now();
  while (port.free_at <= now && has_work(port)) {
    Frame* const frame = next_frame(port);
    if (frame == nullptr) continue;
    port.free_at = now + from_seconds(static_cast<double>(frame->bytes) / port.rate);
    if (happens(loss_)) {
      ++frame->account->counters.losses;
      spare_frames_.push_back(frame);
      continue;
    }
    Clock::after(port.free_at - now + port.delay, [this, frame] { land(*frame); });
  }
  port.will_wake = has_work(port);
  if (!port.will_wake) return;
  Clock::after(port.free_at - now, [this, &port] {
    port.will_wake = false;
    transmit(port);
  });
}

void Fabric::land(Frame& frame) {
  if (++frame.hop < frame.route->size()) return forward(frame);
  frame.arrive(frame.is_marked);
  spare_frames_.push_back(&frame);
}

double Fabric::mean_queue(size_t link) const {
  return link < ports_.size() && Clock::now() > 0 ? ports_[link].byte_seconds / in_seconds(Clock::now()) : 0;
}

}  // namespace gradwire::packet
