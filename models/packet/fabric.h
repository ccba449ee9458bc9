#pragma once

#include <deque>
#include <optional>
#include <random>

#include "models/packet/schedule.h"

namespace gradwire::packet {

struct Counters {
  int64_t packets = 0;  // With data, from a host; those sent again count again.
  int64_t retransmissions = 0;
  int64_t timeouts = 0;
  int64_t drops = 0;   // By a full buffer.
  int64_t losses = 0;  // At random, on a link.
  int64_t pauses = 0;
  Picoseconds paused = 0;  // Summed over links.
  int64_t marks = 0;
  int64_t cnps = 0;
  int64_t sums = 0;  // Elements that a worker got from an aggregating switch, and checked.
  int64_t wrong_sums = 0;
};

struct Frame {
  const Route* route;
  int64_t bytes;                     // On the wire, with preamble and gap.
  std::function<void(bool)> arrive;  // Is told whether a switch marked the frame.
  bool is_urgent = false;            // In a class of its own, which goes first and is neither paused nor marked.
  bool is_marked = false;
  size_t hop = 0;
};

// A flow of a NIC, which asks those that have offered for one frame each in turn.
class Sender {
 public:
  virtual ~Sender() = default;
  virtual std::optional<Frame> take_frame() = 0;
};

// Links, and the store-and-forward switches between them. A switch has one buffer for all its ports. It marks by the
// length of the queue that a frame leaves; with PFC it pauses a link whose frames fill too much of the buffer, and
// without, it drops from the tail of a queue that does.
class Fabric {
 public:
  struct Queue {
    size_t link = 0;
    int64_t most_bytes = 0;
    double mean_bytes = 0;
  };

  Fabric(const Schedule& schedule, Counters& counters);

  void send(Frame frame);
  // Once for each call of Sender::take_frame().
  void offer(size_t link, Sender& sender);
  double rate(size_t link) const { return ports_[link].rate; }
  bool happens(double probability) { return probability > 0 && uniform_draw() < probability; }
  // In [0, 1). The standard's distributions differ between libraries; its generators do not.
  double uniform_draw() { return static_cast<double>(random_() >> 11) * 0x1p-53; }

  // Of the switches' queues.
  Queue deepest_queue() const;

 private:
  struct Port : Schedule::Link {
    std::deque<Frame> urgent;
    std::deque<Frame> queue;
    std::deque<Sender*> senders;
    std::deque<Frame> in_flight;
    Picoseconds free_at = 0;
    bool will_wake = false;

    int64_t queued_bytes = 0;
    int64_t most_bytes = 0;
    double byte_seconds = 0;
    Picoseconds queue_changed = 0;

    int64_t held_downstream = 0;  // Bytes that came by this link and wait in the next switch.
    bool is_told_to_pause = false;
    bool is_paused = false;
    Picoseconds paused_since = 0;

    bool has_work() const { return !urgent.empty() || (!is_paused && !(queue.empty() && senders.empty())); }
  };

  // Whether the switch has room for it.
  bool admit(Port& port, const Frame& frame);
  void release(Port& port, Frame& frame);
  void change_queue(Port& port, int64_t bytes);
  double allowance(const Port& port, int64_t owner) const;
  void tell_to_pause(Port& upstream, bool pauses);
  std::optional<Frame> next_frame(Port& port);
  void transmit(Port& port);
  void land(Port& port);

  Counters& counters_;
  std::vector<Port> ports_;
  std::vector<double> free_buffers_;
  double port_rate_;
  double buffer_share_;
  double full_frame_;
  bool has_pfc_;
  double loss_;
  double ecn_low_;
  double ecn_high_;
  double ecn_probability_;
  std::mt19937_64 random_;
};

}  // namespace gradwire::packet
