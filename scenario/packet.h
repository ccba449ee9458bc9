#pragma once

#include <string>
#include <vector>

#include "models/engine/packet.h"
#include "models/network.h"
#include "scenario/context.h"
#include "scenario/fields.h"

namespace gradwire {

// Reads the scenario's "packet" object. If the scenario runs on packets, returns `engine`, made if it was empty.
// Loss is then the engine's to play, and is taken out of `network`.
PacketEngine* read_packet_engine(Fields& scenario, NetworkOptions& network, const Outputs& outputs,
                                 std::optional<PacketEngine>& engine, std::vector<std::string>& warnings);

// Adds "packet" to a result, and warnings of what the engine left out.
void report_packets(const PacketEngine& engine, Json& result);

}  // namespace gradwire
