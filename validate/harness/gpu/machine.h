#pragma once

#include <string>

#include "host/record.h"

namespace probe {

// Throws, saying what to check, if there is none.
int visible_gpus();

std::string host_name();

// The date, the host, the driver, and the current GPU.
Json describe_machine();

// Where a GPU sits: its PCI address and link, its NUMA node, and its active NVLinks.
Json describe_placement(int device);

// The current GPU's clock and power now. Empty if the driver's management library is missing.
Json read_sensors();

}  // namespace probe
