#pragma once

#include "io/fields.h"
#include "models/engine/packet_schedule.h"
#include "models/network.h"

namespace gradwire {

struct NcclVersion {
  std::string text;
  int code = 0;
};

NcclVersion read_nccl_version(Fields& fields, std::string_view key, const std::string& fallback);

// Reads a scenario's `seed`, `engine`, `shortcuts` and `nccl`.
NetworkOptions read_network_options(Fields& scenario, const std::string& nccl_version);

// Reads its `packet` object.
PacketOptions read_packet_options(Fields& fields);

// Takes `count` of the `free` nodes, as the owner's `placement` says, in the order in which ranks fill them.
std::vector<int> read_placement(Fields& owner, std::vector<int>& free, int count, uint64_t seed);

}  // namespace gradwire
