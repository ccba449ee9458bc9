#pragma once

#include <vector>

namespace probe {

// From now on, holds the TCP sockets that this process connects to these rates. One rate applies to every socket.
// With several, the nth connection to a listener gets the nth: NCCL opens a connection's data sockets in order, and
// then its control socket, which stays free. An empty list ends pacing for new sockets.
void pace_new_sockets(std::vector<double> bytes_per_s);

// How many sockets have been paced since then.
int paced_sockets();

}  // namespace probe
