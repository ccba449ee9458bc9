#pragma once

#include <array>
#include <optional>
#include <vector>

#include "sim/units.h"

namespace gradwire {

// What the TCP connections of one collective have in common.
struct SocketSetup {
  bool deals_dynamically = false;  // As Fast Socket does. Otherwise a message is striped evenly.
  int threads = 0;                 // Helpers at each end, which take the sockets in turn. With none, the proxy copies.
  Bytes piece;                     // Fast Socket's chunk, or the least that NCCL gives to one socket.
  Bytes inline_limit;              // A message up to this size goes on the control socket.
  Bytes send_buffer;               // What the kernel takes ahead of the wire, for each socket.
  Bytes kernel_buffer;             // The same, without a limit on unsent bytes.
  std::optional<Bytes> zero_copy_from;  // Such a piece is sent in place, and ends when it is acknowledged.
  bool spins = false;                   // Idle helpers poll instead of sleeping.
  double bytes_per_payload = 1;

  std::vector<Rate> flow_rates;  // By socket, before the draws.
  std::vector<Rate> ceilings;    // By socket: what its receive CPU and TCP's window allow.
  double spread = 0;
  double drift = 0;
  Duration drift_time;
  double loss_per_byte = 0;
  Duration round_trip;

  Rate thread_rate;
  Rate zero_copy_rate;
  double copy_share = 1;  // Of a helper's work, what its caller waits for. The kernel does the rest in the background.
  Duration wake_up;
  Duration handover;  // For the stock proxy to give a piece to a helper.

  // What a lack of cores costs, for each unit of SocketStream's crowding.
  double crowded_copy = 0;       // A piece waits this many times its copying,
  Duration core_wait;            // a chunk of Fast Socket's this long for its proxy too,
  Duration wake_wait;            // and a message this long for its helpers to start.
  int nodes = 2;                 // Whose flows wait for each other.
  int cores = 1;                 // Of a node.
  int callers = 0;               // Its threads that always poll: a proxy and a host thread for each rank.
  int connections_per_node = 1;  // Its connections in each direction.

  uint64_t signature = 0;  // Of every member above, since simulations recall each other's results by it.

  int sockets() const { return static_cast<int>(flow_rates.size()); }
  bool varies_in_time() const { return drift > 0 || loss_per_byte > 0; }
  bool may_lack_cores() const { return threads > 0 && callers + 2 * connections_per_node * threads > cores; }
  // What a socket carries on average, on the connection with this draw.
  Rate rate_of(int socket, uint64_t draw) const;
  // How many messages of this payload the kernels at a connection's two ends can hold.
  int64_t kernel_room(double payload) const;
  // How many are dealt evenly before a slow flow's queue is full. Zero if the deal never changes.
  int64_t dealt_blindly(double payload, uint64_t draw) const;
};

// One connection's sockets.
struct SocketFlows {
  const SocketSetup* setup = nullptr;  // Null on any other transport.
  uint64_t draw = 0;                   // The same for all connections, unless something is random.
  uint64_t signature = 0;

  bool operator==(const SocketFlows&) const = default;
};

// The messages of one connection, from NCCL's proxy to its peer's: dealt to sockets, copied by helper threads, queued
// in the kernel, carried by flows and completed in order. A message never delays an earlier one, so its delivery is
// known as soon as it is posted. Links that other connections share, and the time of flight, are the engine's part.
class SocketStream {
 public:
  // The chunks that Fast Socket queues for a socket, at each end.
  static constexpr int kQueue = 6;

  // Every message has `payload` bytes. The setup must outlive this.
  SocketStream(const SocketFlows& flows, double payload);

  // When a message posted now will have been read.
  Duration post(Duration now);
  // When the kernel will have taken the last message posted, which frees its place in NCCL's buffer.
  Duration accepted() const;

  // A sender that posts whenever it may.
  struct Load {
    int64_t window;     // The most messages that the kernel has not taken,
    int64_t in_flight;  // and that have not been read.
    int64_t messages;   // In all.
  };
  // Mean seconds from one delivery to the next. For a stream that has posted nothing.
  double period(const Load& load) const;
  // What is left of a flow's rate, in pieces of so many bytes, when polling threads outnumber the cores.
  Rate crowded_rate(Rate flow, double piece) const;
  // How much later a message arrives because it needs helpers.
  Duration wake_up() const { return setup_->wake_up + setup_->wake_wait * crowding_; }

 private:
  // Times are in seconds.
  struct Flow {
    double rate = 0;
    double drained = 0;    // When all that it has been given will have arrived.
    double next_turn = 0;  // When Fast Socket's proxy can next deal to it.
    int oldest = 0;        // In the two queues, which hold the times at which their slots come free.
    std::array<double, kQueue> sent{};
    std::array<double, kQueue> read{};
  };
  struct Helper {
    double worked = 0;  // When it, and the kernel on its behalf, will have done all its work.
    double idle = 0;    // When it will have stopped polling.
    double polled = 0;  // In all.

    double take(double now, double work);
    void poll(double from, double until);
  };

  double deliver(double now);
  double deliver_piece(double bytes);
  int next_socket();
  double time_on_flow(int socket, double bytes, double begin) const;
  double run_loop(const Load& load, double turnaround);
  double polling_threads() const;
  double stall(double bytes) const;
  double proxy_turn() const;

  const SocketSetup* setup_;
  uint64_t draw_;
  double bytes_;
  double crowding_ = 0;  // Zero while every polling thread has a core.
  std::vector<Flow> flows_;
  std::vector<Helper> senders_;
  std::vector<Helper> receivers_;
  int last_socket_ = -1;
  int64_t pieces_ = 0;
  Duration origin_;       // The first post, from which all times count.
  double dealt_ = 0;      // When the sender's proxy handed out the last piece,
  double announced_ = 0;  // and the receiver's.
  double accepted_ = 0;   // When the kernel will have taken every piece.
  double delivered_ = 0;
};

}  // namespace gradwire
