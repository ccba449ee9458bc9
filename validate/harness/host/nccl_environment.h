#pragma once

#include "host/options.h"

namespace probe {

// The variables to set before NCCL starts: the scenario's, over the inherited ones, and those that loopback needs.
// Throws BadInput if the pacing list does not match the sockets that they give a connection.
Environment nccl_settings(const Options& options, const Environment& inherited);

// The variables that bear on a measurement. The rest may hold secrets, and are never recorded.
Environment recordable(const Environment& environment);

// The plugin that the variables ask for, if `network`, the one in NCCL's log, is its own sockets instead.
std::optional<std::string> unused_plugin(const Environment& environment, const std::string& network);

}  // namespace probe
