#include "host/nccl_environment.h"

#include "host/error.h"

namespace probe {
namespace {

void check_pacing(size_t rates, const Environment& environment) {
  if (rates < 2 || environment.at("NCCL_NET_PLUGIN") != "none") return;  // a plugin has its own rules
  const auto count = [&](const char* name) -> size_t {
    return environment.count(name) != 0 ? parse_count(environment.at(name), name, 0) : 0;
  };
  if (count("NCCL_SOCKET_NTHREADS") * count("NCCL_NSOCKS_PERTHREAD") == rates) return;
  const std::string number = std::to_string(rates);
  throw BadInput("pacing lists " + number + " rates, so a connection needs as many data sockets: set " +
                 "NCCL_SOCKET_NTHREADS=" + number + " and NCCL_NSOCKS_PERTHREAD=1, or give one rate for all");
}

}  // namespace

Environment nccl_settings(const Options& options, const Environment& inherited) {
  Environment settings = options.nccl_env;
  if (options.loopback_ranks == 0) return settings;
  settings["NCCL_SOCKET_IFNAME"] = "lo";
  settings["NCCL_IB_DISABLE"] = "1";
  settings["NCCL_MNNVL_ENABLE"] = "0";
  settings["NCCL_RAS_ENABLE"] = "0";               // each copy of NCCL would want the same port
  settings["CUDA_DEVICE_MAX_CONNECTIONS"] = "32";  // ranks that shared a hardware queue would wait for each other
  if (inherited.count("NCCL_NET_PLUGIN") == 0) settings.emplace("NCCL_NET_PLUGIN", "none");
  // NCCL unloads a plugin with its last communicator, and each copy destroys one before the real one is made.
  settings["NCCL_NET_PLUGIN_REF_COUNT"] = "1";

  Environment all = settings;
  all.insert(inherited.begin(), inherited.end());
  check_pacing(options.pacing_bytes_per_s.size(), all);
  return settings;
}

std::optional<std::string> unused_plugin(const Environment& environment, const std::string& network) {
  const auto variable = [&](const char* name) { return environment.count(name) != 0 ? environment.at(name) : ""; };
  const std::string plugin = variable("NCCL_NET_PLUGIN");
  const bool is_wanted = !plugin.empty() && plugin != "none" && upper_case(variable("NCCL_NET")) != "SOCKET";
  return is_wanted && network == "Socket" ? std::optional(plugin) : std::nullopt;
}

Environment recordable(const Environment& environment) {
  Environment kept;
  for (const auto& [name, value] : environment) {
    for (const char* prefix : {"NCCL_", "OFI_NCCL_", "FI_", "UCX_", "CUDA_DEVICE_", "CUDA_VISIBLE_DEVICES"}) {
      if (name.rfind(prefix, 0) == 0) kept[name] = value;
    }
  }
  return kept;
}

}  // namespace probe
