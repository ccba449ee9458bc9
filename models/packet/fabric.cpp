#include "models/packet/fabric.h"

#include <algorithm>

namespace gradwire::packet {
namespace {

template <class Item>
Item take_first(std::deque<Item>& items) {
  Item first = std::move(items.front());
  items.pop_front();
  return first;
}

}  // namespace

Fabric::Fabric(const Schedule& schedule, Counters& counters)
    : counters_(counters),
      ports_(schedule.links.size()),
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
  for (size_t link = 0; link < ports_.size(); ++link) static_cast<Schedule::Link&>(ports_[link]) = schedule.links[link];
}

void Fabric::send(Frame frame) {
  Port& port = ports_[(*frame.route)[frame.hop]];
  if (frame.is_urgent) {
    port.urgent.push_back(std::move(frame));
  } else if (port.owner < 0 || admit(port, frame)) {
    port.queue.push_back(std::move(frame));
  } else {
    ++counters_.drops;
  }
  transmit(port);
}

void Fabric::offer(size_t link, Sender& sender) {
  ports_[link].senders.push_back(&sender);
  transmit(ports_[link]);
}

// A dynamic threshold: a share of what is free, for each port that the link stands for, above a small reserve.
double Fabric::allowance(const Port& port, int64_t owner) const {
  const double ports = std::max(1.0, port.rate / port_rate_);
  return 2 * full_frame_ + buffer_share_ * ports * std::max(0.0, free_buffers_[owner]);
}

void Fabric::change_queue(Port& port, int64_t bytes) {
  const Picoseconds now = Clock::now();
  port.byte_seconds += static_cast<double>(port.queued_bytes) * in_seconds(now - port.queue_changed);
  port.queue_changed = now;
  port.queued_bytes += bytes;
  port.most_bytes = std::max(port.most_bytes, port.queued_bytes);
  free_buffers_[port.owner] -= static_cast<double>(bytes);
}

// With PFC, what arrives after a pause goes to the port's headroom, which is taken to be large enough.
bool Fabric::admit(Port& port, const Frame& frame) {
  if (!has_pfc_ && static_cast<double>(port.queued_bytes + frame.bytes) > allowance(port, port.owner)) return false;
  change_queue(port, frame.bytes);
  if (!has_pfc_ || frame.hop == 0) return true;
  Port& upstream = ports_[(*frame.route)[frame.hop - 1]];
  upstream.held_downstream += frame.bytes;
  if (static_cast<double>(upstream.held_downstream) > allowance(upstream, port.owner)) tell_to_pause(upstream, true);
  return true;
}

void Fabric::release(Port& port, Frame& frame) {
  change_queue(port, -frame.bytes);
  // ECN's thresholds grow with a link's rate, so they are times.
  const double wait = static_cast<double>(port.queued_bytes) / port.rate;
  if (!frame.is_marked && wait > ecn_low_ &&
      (wait > ecn_high_ || happens(ecn_probability_ * (wait - ecn_low_) / (ecn_high_ - ecn_low_)))) {
    frame.is_marked = true;
    ++counters_.marks;
  }
  if (!has_pfc_ || frame.hop == 0) return;
  Port& upstream = ports_[(*frame.route)[frame.hop - 1]];
  upstream.held_downstream -= frame.bytes;
  if (static_cast<double>(upstream.held_downstream) <= allowance(upstream, port.owner) - 2 * full_frame_)
    tell_to_pause(upstream, false);
}

void Fabric::tell_to_pause(Port& upstream, bool pauses) {
  if (upstream.is_told_to_pause == pauses) return;
  upstream.is_told_to_pause = pauses;
  Clock::after(upstream.delay, [this, &upstream] {
    upstream.is_paused = !upstream.is_paused;
    if (upstream.is_paused) {
      ++counters_.pauses;
      upstream.paused_since = Clock::now();
    } else {
      counters_.paused += Clock::now() - upstream.paused_since;
      transmit(upstream);
    }
  });
}

std::optional<Frame> Fabric::next_frame(Port& port) {
  if (!port.urgent.empty()) return take_first(port.urgent);
  if (port.queue.empty()) return take_first(port.senders)->take_frame();
  Frame frame = take_first(port.queue);
  if (port.owner >= 0) release(port, frame);
  return frame;
}

// A port with no backlog needs no event for the end of its frame.
void Fabric::transmit(Port& port) {
  if (port.will_wake) return;
  port.will_wake = true;  // A sender offers again from within take_frame().
  const Picoseconds now = Clock::now();
  while (port.free_at <= now && port.has_work()) {
    std::optional<Frame> frame = next_frame(port);
    if (!frame) continue;
    port.free_at = now + from_seconds(static_cast<double>(frame->bytes) / port.rate);
    if (happens(loss_)) {
      ++counters_.losses;
      continue;
    }
    port.in_flight.push_back(std::move(*frame));
    Clock::after(port.free_at - now + port.delay, [this, &port] { land(port); });
  }
  port.will_wake = port.has_work();
  if (!port.will_wake) return;
  Clock::after(port.free_at - now, [this, &port] {
    port.will_wake = false;
    transmit(port);
  });
}

void Fabric::land(Port& port) {
  Frame frame = take_first(port.in_flight);
  if (++frame.hop == frame.route->size()) return frame.arrive(frame.is_marked);
  send(std::move(frame));
}

Fabric::Queue Fabric::deepest_queue() const {
  Queue deepest;
  for (size_t link = 0; link < ports_.size(); ++link) {
    const Port& port = ports_[link];
    if (port.most_bytes > deepest.most_bytes)
      deepest = {link, port.most_bytes, port.byte_seconds / in_seconds(Clock::now())};
  }
  return deepest;
}

}  // namespace gradwire::packet
