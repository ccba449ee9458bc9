#pragma once

#include <deque>
#include <memory>

#include "models/packet/buses.h"
#include "models/packet/fabric.h"

namespace gradwire::packet {

// What a wire runs on, and what it has counted there.
struct World : Account {
  const Schedule& schedule;
  Buses& buses;
  Fabric& fabric;
};

// A connection between nodes, as NCCL's network plugins offer one. Its messages are of one size and end in order.
class Wire {
 public:
  struct Events {
    Action sent;      // The sender may reuse the message's buffer.
    Action began;     // Its first bytes are in the receiver's buffer.
    Action received;  // All are.
  };

  virtual ~Wire() = default;
  virtual void send() = 0;
  // The receiver has a buffer for one more message.
  virtual void receive() = 0;
};

// Counts how much is done of each message, and ends messages in the order in which they were posted.
class Completions {
 public:
  Completions(int64_t size, Action ended) : size_(size), ended_(std::move(ended)) {}

  int64_t count() const { return count_; }

  void add(int64_t message, int64_t amount) {
    const auto index = static_cast<size_t>(message - count_);
    if (done_.size() <= index) done_.resize(index + 1);
    done_[index] += amount;
    for (; !done_.empty() && done_.front() == size_; ++count_) {
      done_.pop_front();
      ended_();
    }
  }

 private:
  int64_t size_;
  Action ended_;
  std::deque<int64_t> done_;
  int64_t count_ = 0;
};

std::unique_ptr<Wire> make_roce_wire(World& world, const Schedule::Connection& connection, Wire::Events events);
std::unique_ptr<Wire> make_socket_wire(World& world, const Schedule::Connection& connection, Wire::Events events);

// Splits each message over lanes; an event fires when it has on all of them.
std::unique_ptr<Wire> make_split_wire(size_t lanes, Wire::Events events,
                                      const std::function<std::unique_ptr<Wire>(size_t, Wire::Events)>& make_lane);

constexpr int64_t ceil_div(int64_t dividend, int64_t divisor) { return (dividend + divisor - 1) / divisor; }

}  // namespace gradwire::packet
