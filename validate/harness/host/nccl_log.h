#pragma once

#include <fstream>
#include <string>

#include "host/record.h"

namespace probe {

// Follows the debug log of rank 0 as NCCL writes it.
class NcclLog {
 public:
  explicit NcclLog(const std::string& path);

  // The lines finished since the last call.
  std::string fresh_text();

 private:
  std::ifstream file_;
  std::string unfinished_;
};

// The algorithm, protocol and channels of the last TUNING line. Empty if there is none, as for send and receive.
Json parse_choice_of_nccl(const std::string& log);

// The network and channel counts of the last communicator set up, and the graphs that its tuner works from.
Json parse_setup_of_nccl(const std::string& log);

}  // namespace probe
