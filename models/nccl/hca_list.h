#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "sim/warning.h"

namespace gradwire::nccl {

struct ListedPorts {
  std::vector<bool> allowed;  // By port.
  std::optional<Warning> guess;
};

// The ports that a value of NCCL_IB_HCA leaves, such as "mlx5_0,mlx5_1:1", "=mlx5_1" or "^mlx5_4". `names` is empty
// unless the node was read from a file that gives them.
ListedPorts ports_in_hca_list(std::string_view list, std::span<const std::string> names, int ports);

}  // namespace gradwire::nccl
