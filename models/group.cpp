#include "models/group.h"

#include <fmt/core.h>

#include <algorithm>

#include "models/nccl/channel_builder.h"
#include "sim/error.h"

namespace gradwire {
namespace {

constexpr int kWidestPlayedAllToAll = 2048;

LinkLoads link_loads_of(const Wiring& wiring) {
  LinkLoads result{.signature = wiring.signature(), .efficiency = wiring.efficiency};
  for (const Wiring::Connection& connection : wiring.connections)
    result.busiest = std::max(result.busiest, connection.chunks * connection.scale);
  const std::vector<double> loads = wiring.loads();
  result.uses.reserve(loads.size());
  for (size_t link = 0; link < loads.size(); ++link)
    result.uses.push_back({wiring.links[link], loads[link] / result.busiest});
  return result;
}

}  // namespace

const Wiring& KernelPlan::wiring() const {
  if (call.op == Op::kAllToAll && comm().ranks() > kWidestPlayedAllToAll) {
    throw InputError(
        "engine",
        fmt::format("an all-to-all of {} ranks is beyond the limit of {} for playing every pair; use \"flow\" "
                    "with its shortcuts",
                    comm().ranks(), kWidestPlayedAllToAll));
  }
  if (!group.wiring_ || group.wired_ != std::pair(call.op, choice)) {
    group.wiring_ = nccl::wiring_of(hardware, comm(), call.op, choice);
    group.wired_ = {call.op, choice};
  }
  return *group.wiring_;
}

const std::shared_ptr<const LinkLoads>& KernelPlan::link_loads() const {
  std::shared_ptr<const LinkLoads>& loads = group.link_loads_[{call.op, choice}];
  if (!loads) loads = std::make_shared<const LinkLoads>(link_loads_of(wiring()));
  return loads;
}

}  // namespace gradwire
