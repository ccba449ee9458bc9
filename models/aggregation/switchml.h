#pragma once

#include <string>
#include <vector>

#include "models/bottleneck.h"
#include "models/collective.h"
#include "models/constants.h"
#include "sim/warning.h"

namespace gradwire {

enum class SwitchChip { kTofino, kTofino2, kTofino3 };
enum class SwitchMlHost { kRdma, kDpdk };

// A worker is one NIC. It keeps a packet in each slot of its pool, and a slot's sum releases its next packet.
struct SwitchMlSpec {
  static constexpr int kMostSlots = 8192;  // Each in two versions.
  static constexpr int kElementBytes = 4;

  SwitchChip chip = SwitchChip::kTofino;
  SwitchMlHost host = SwitchMlHost::kRdma;
  int slots = 512;
  int elements_per_packet = 256;
  double loss = 0;  // Of a packet, on each link.
  Duration timeout = microseconds(1000);

  Bytes payload() const { return Bytes(int64_t{kElementBytes} * elements_per_packet); }
  // Packets that a host sends, and sends again, together.
  int packets_per_message() const;
  // Of a packet on the wire, with headers, FCS, preamble and gap; the mean over a message.
  double packet_bytes() const;
  Rate port_rate() const;
  // The most workers, or switches of the tier below, that one switch sums.
  int fan_in() const;
};

// SwitchML's plugin declines all but an all-reduce of 32-bit values, and NCCL then falls back on its own algorithms.
bool switchml_serves(Call call);

// One communicator's all-reduces through SwitchML.
class SwitchMl {
 public:
  // `fabric_tiers` is how many switches lie between a worker and the first that all can reach, and `cable_latency`
  // what long cables add on the way there.
  SwitchMl(const SwitchMlSpec& spec, const Constants& constants, Rate nic_rate, int workers, int fabric_tiers,
           Duration cable_latency = {});

  int tiers() const { return tiers_; }
  // Link bytes for a byte of payload, with what is sent again.
  double overhead() const;
  // From a host's sending a message until it has the sum and can send the next, on idle links.
  Duration round_trip() const { return round_trip_; }
  // The payload that a worker's pool lets it move each way.
  Rate pool_rate() const;
  // The least of that and of what its threads and the switch's port allow; and which it is.
  Rate rate() const;
  Bottleneck::Kind limit() const;
  // What its threads allow.
  Rate host_rate() const { return host_rate_; }

  Warnings warnings() const;

 private:
  Duration slot_time() const;

  SwitchMlSpec spec_;
  Rate nic_rate_;
  int workers_;
  int tiers_ = 1;
  Rate host_rate_;
  Duration round_trip_;
  double timeouts_ = 0;  // In one use of a slot, on average.
};

}  // namespace gradwire
