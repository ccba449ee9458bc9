#include "models/nccl/hca_list.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>

#include "models/nccl/settings.h"

namespace gradwire::nccl {
namespace {

// "mlx5" is the start of every device's name, and "mlx5_3" or "ibp24s0" is one device.
bool names_one_device(std::string_view entry) {
  return !entry.empty() && std::isdigit(static_cast<unsigned char>(entry.back())) != 0 && entry != "mlx4" &&
         entry != "mlx5";
}

// Hosts number their devices with gaps and among NICs for storage, so only the length of the list tells anything.
ListedPorts ports_by_count(const std::vector<std::string_view>& entries, bool excludes, int ports) {
  ListedPorts listed{.allowed = std::vector(ports, true)};
  const int count = static_cast<int>(entries.size());
  if (excludes) {
    listed.guess = {Warning::Code::kAssumed,
                    "the NICs' names are unknown, so NCCL_IB_HCA is taken to exclude none of cluster.node.nics"};
  } else if (count < ports && std::ranges::all_of(entries, names_one_device)) {
    listed.allowed.assign(ports, false);
    for (int index = 0; index < count; ++index) listed.allowed[index * ports / count] = true;
    listed.guess = {
        Warning::Code::kAssumed,
        fmt::format("the NICs' names are unknown, so NCCL_IB_HCA is taken to leave {} of the {}, evenly spread", count,
                    ports)};
  }
  return listed;
}

}  // namespace

ListedPorts ports_in_hca_list(std::string_view list, std::span<const std::string> names, int ports) {
  const bool excludes = list.starts_with('^');
  list.remove_prefix(excludes ? 1 : 0);
  const bool is_exact = list.starts_with('=');
  list.remove_prefix(is_exact ? 1 : 0);
  std::vector<std::string_view> entries = split_at(',', list);
  std::erase(entries, "");
  if (entries.empty()) return {.allowed = std::vector(ports, true)};
  for (std::string_view& entry : entries) entry = entry.substr(0, entry.find(':'));
  if (std::ssize(names) != ports || std::ranges::any_of(names, &std::string::empty))
    return ports_by_count(entries, excludes, ports);

  ListedPorts listed;
  for (const std::string& name : names) {
    const auto matches = [&](std::string_view entry) { return is_exact ? name == entry : name.starts_with(entry); };
    listed.allowed.push_back(std::ranges::any_of(entries, matches) != excludes);
  }
  return listed;
}

}  // namespace gradwire::nccl
