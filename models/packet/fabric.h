#pragma once

#include <deque>
#include <optional>
#include <random>
#include <utility>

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
  int64_t max_queue = 0;  // Bytes, of the longest that a frame joined.
  size_t deepest_link = 0;

  void add(const Counters& other, int64_t copies);
  void note_queue(int64_t bytes, size_t link) {
    if (bytes < max_queue || (bytes == max_queue && link >= deepest_link)) return;
    max_queue = bytes;
    deepest_link = link;
  }
};

// Whose a frame is.
struct Account {
  size_t traffic_class = 0;
  Counters counters;  // Of whatever befalls its frames.
};

struct Frame {
  const Route* route;
  Account* account;
  int64_t bytes;                     // On the wire, with preamble and gap.
  std::function<void(bool)> arrive;  // Is told whether a switch marked the frame.
  bool is_urgent = false;            // In a class of its own, which goes first and is neither paused nor marked.
  bool is_marked = false;
  uint32_t hop = 0;
  Frame* next = nullptr;  // In its queue.
};

// A flow of a NIC, which asks those that have offered for one frame each in turn.
class Sender {
 public:
  virtual ~Sender() = default;
  virtual std::optional<Frame> take_frame() = 0;

  Sender* next = nullptr;  // In its NIC's queue.
};

// First in, first out, through the items' own links, so that queueing one neither moves it nor allocates.
template <class Item>
class Fifo {
 public:
  bool empty() const { return first_ == nullptr; }
  void push(Item& item) {
    item.next = nullptr;
    (empty() ? first_ : last_->next) = &item;
    last_ = &item;
  }
  Item& pop() { return *std::exchange(first_, first_->next); }

 private:
  Item* first_ = nullptr;
  Item* last_ = nullptr;
};

// Links, and the store-and-forward switches between them. A switch has one buffer for all its ports. It marks by the
// length of the queue that a frame leaves; with PFC it pauses a link whose frames fill too much of the buffer, and
// without, it drops from the tail of a queue that does. Each traffic class has its own queues and pauses, and a link
// serves those that have frames in proportion to their weights.
class Fabric {
 public:
  explicit Fabric(const Schedule& schedule);

  void send(Frame frame) { forward(keep(std::move(frame))); }
  // Once for each call of Sender::take_frame(), and not again before that.
  void offer(size_t link, const Account& account, Sender& sender);
  double rate(size_t link) const { return ports_[link].rate; }
  bool happens(double probability) { return probability > 0 && uniform_draw() < probability; }
  // In [0, 1). The standard's distributions differ between libraries; its generators do not.
  double uniform_draw() { return static_cast<double>(random_() >> 11) * 0x1p-53; }

  // Bytes in a link's queue, on average since time began.
  double mean_queue(size_t link) const;

 private:
  struct Port;
  // One traffic class on one link.
  struct Lane {
    Port* port = nullptr;
    Fifo<Frame> queue;
    Fifo<Sender> senders;
    double turn = 0;  // The bytes that it has sent, over its weight. The lowest goes next.

    int64_t queued_bytes = 0;
    int64_t held_downstream = 0;  // Bytes that came by this link and wait in the next switch.
    bool is_told_to_pause = false;
    bool is_paused = false;
    Picoseconds paused_since = 0;
    Counters* pauser = nullptr;  // Of the frame that filled the buffer.

    bool has_work() const { return !is_paused && !(queue.empty() && senders.empty()); }
  };
  struct Port : Schedule::Link {
    Lane* lanes = nullptr;
    Fifo<Frame> urgent;
    Picoseconds free_at = 0;
    bool will_wake = false;
    double turn = 0;  // Of the lane that went last. One that was idle has no claim to the time before.

    int64_t queued_bytes = 0;
    double byte_seconds = 0;
    Picoseconds queue_changed = 0;
  };

  Frame& keep(Frame frame);
  Lane& lane_of(const Frame& frame, uint32_t hop) {
    return ports_[(*frame.route)[hop]].lanes[frame.account->traffic_class];
  }
  void forward(Frame& frame);
  // Whether the switch has room for it.
  bool admit(Lane& lane, const Frame& frame);
  void release(Lane& lane, Frame& frame);
  void change_queue(Lane& lane, int64_t bytes);
  double allowance(const Port& port, int64_t owner) const;
  void tell_to_pause(Lane& upstream, bool pauses);
  // Null if none has work.
  Lane* next_lane(const Port& port) const;
  bool has_work(const Port& port) const { return !port.urgent.empty() || next_lane(port) != nullptr; }
  // Null if the sender whose turn it was had none after all.
  Frame* next_frame(Port& port);
  void transmit(Port& port);
  void land(Frame& frame);

  std::deque<Frame> frames_;
  std::vector<Frame*> spare_frames_;
  std::vector<double> class_weights_;
  std::vector<Port> ports_;
  std::vector<Lane> lanes_;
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
