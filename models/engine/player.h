#pragma once

#include <memory>
#include <optional>
#include <queue>
#include <vector>

#include "models/collective.h"
#include "models/engine/wiring.h"
#include "sim/simulation.h"

namespace gradwire {

// What lost packets do to one message.
struct Setback {
  Duration resending;  // For this long its wire sends what is sent again.
  Duration timeout;    // Unless zero, it is then stuck for this long, and all later messages with it,
  Duration unnoticed;  // or until one of those, sent after this long, gives the loss away.
};

class Setbacks {
 public:
  virtual ~Setbacks() = default;
  virtual Setback draw(ConnectionId connection) = 0;
};

// Plays every slice of a collective on a simulation.
class Player : private Process {
 public:
  // `resources` gives the simulation's number for each of the wiring's links. The simulation, the wiring and any
  // setbacks must outlive this.
  Player(Simulation& simulation, const Wiring& wiring, std::span<const ResourceId> resources, int traffic_class = 0,
         Setbacks* setbacks = nullptr);

  // May be called again once `done` has fired.
  void play(const Chunking& chunking, Wakeup done);

 private:
  enum class Signal : uint32_t { kPrepared, kMoved, kWireFree, kHead, kTail, kCredit, kAccepted, kSent, kRecovery };
  static constexpr uint32_t kSignals = 16;
  enum class Phase : uint8_t { kWaiting, kMoving, kAwaitingTails, kDone };

  struct Transfer {
    Uses uses;
    double cap = kUnlimited;
    bool streams = false;
    std::optional<ActivityId> activity;  // From its first slice on.
  };
  struct WorkerState {
    Phase phase = Phase::kDone;
    uint32_t primitive = 0;
    int64_t rounds_left = 0;
    int64_t slices_left = 0;  // In this primitive.
    Duration next_move{};     // The earliest that its pace allows.
  };
  struct SocketState {
    SocketStream stream;
    std::queue<Duration> deliveries;  // Of the queued slices, were no link in the way.
    // The stream knows nothing of a full link or a late receiver, so these stop a sender that has filled the kernels.
    int64_t kernel_room = 0;
    int accepted = 0;  // Slices that wait only for that room.
  };
  struct ConnectionState {
    int heads = 0;  // Slices that have begun to arrive and that the receiver has not started on.
    int tails = 0;  // Slices that have wholly arrived and that it has not finished.
    int window = 0;
    int sender_slots = 0;
    int receiver_slots = 0;  // Only with a wire: without one there is a single buffer.
    int queued = 0;
    int ample_slots = 0;  // So many last at least until a credit has come.
    bool wire_busy = false;
    std::unique_ptr<SocketState> sockets;
  };

  // Only with setbacks.
  struct LossyWire {
    Setback setback;  // Of the message in hand.
    Duration began;
    double bytes = 0;  // With what is sent again.
    double rate = 0;   // At which the last message went.
    // While it is stuck.
    std::optional<Duration> recovery;
    Duration noticed_from;
    Duration sends_until;
    int followers = 0;
  };

  Wakeup signal(Signal signal, uint32_t id) { return {this, id * kSignals + static_cast<uint32_t>(signal)}; }
  void wake(uint32_t tag) override;

  int slots_to_outlast_credit(ConnectionId id) const;
  double cap_of(uint32_t worker) const;
  void start(Transfer& transfer, double bytes, double cap, Wakeup done);
  void try_to_start(uint32_t worker);
  void move(uint32_t worker);
  void try_to_finish(uint32_t worker);
  void advance(uint32_t worker);
  void hand_to_sockets(ConnectionId id);
  void try_to_accept(ConnectionId id);
  void try_to_post(ConnectionId id);
  void transmit(ConnectionId id);
  double bytes_with_setback(ConnectionId id, double bytes, double cap);
  void suffer_setback(ConnectionId id);
  void follow_lost_message(ConnectionId id);
  void recover_at(ConnectionId id, Duration time);
  void recover(ConnectionId id);
  void release_wire(ConnectionId id);
  void arrive(ConnectionId id);
  void return_credit(ConnectionId id);
  void free_slot(ConnectionId id);

  Simulation& simulation_;
  const Wiring& wiring_;
  int traffic_class_;
  std::vector<Transfer> primitive_transfers_;
  std::vector<Transfer> wire_transfers_;
  std::vector<WorkerState> workers_;
  std::vector<ConnectionState> connections_;
  Setbacks* setbacks_;
  std::vector<LossyWire> lossy_wires_;
  Chunking chunking_;
  size_t workers_left_ = 0;
  Wakeup done_;
};

// Throws InputError if playing every slice would take hours.
void require_playable(const Wiring& wiring, const Chunking& chunking, Op op);

// The time of a collective that has its links to itself.
Duration play_alone(const Wiring& wiring, const Chunking& chunking, Setbacks* setbacks = nullptr);

}  // namespace gradwire
