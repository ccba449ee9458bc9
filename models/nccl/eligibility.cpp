#include "models/nccl/eligibility.h"

#include <fmt/core.h>

#include <algorithm>
#include <bitset>
#include <optional>

#include "models/aggregation/switchml.h"

namespace gradwire::nccl {
namespace {

using Allowed = std::bitset<8>;

std::string bare(std::string_view word) {
  std::string result = upper_case(word);
  std::erase_if(result, [](char c) { return c == '_' || c == ' '; });
  return result;
}

size_t place_of(std::string_view word, std::span<const std::string_view> names, const Settings& settings,
                const char* variable) {
  // Until 2.14 there was one CollNet algorithm.
  const auto found = std::ranges::find(names, bare(word) == "COLLNET" ? "COLLNETDIRECT" : bare(word), bare);
  if (found != names.end()) return found - names.begin();
  std::string known;
  for (const std::string_view name : names) known += fmt::format("{}{}", known.empty() ? "" : ", ", name);
  settings.fail(variable, fmt::format("\"{}\" is unknown; use {}", word, known));
}

// Reads a list such as "ring;allreduce:^tree,nvls". Empty if it says nothing of this operation.
std::optional<Allowed> allowed_by(const Settings& settings, const char* variable,
                                  std::span<const std::string_view> names, Op op) {
  const std::string text = settings.text(variable).value_or("");
  std::optional<Allowed> allowed;
  for (std::string_view part : split_at(';', text)) {
    const size_t colon = part.find(':');
    const bool applies = colon == std::string_view::npos || bare(part.substr(0, colon)) == bare(name_of(op));
    part.remove_prefix(colon + 1);
    const bool excludes = part.starts_with('^');
    Allowed listed;
    for (const std::string_view word : split_at(',', part.substr(excludes ? 1 : 0)))
      listed.set(place_of(word, names, settings, variable));
    if (applies) allowed = excludes ? ~listed : listed;
  }
  return allowed;
}

bool serves(const Settings& settings, const Communicator& comm, Op op, Algorithm algorithm) {
  const bool all_reduces = op == Op::kAllReduce;
  const bool shards = op == Op::kAllGather || op == Op::kReduceScatter;
  const bool has_nvls = comm.nvls_channels > 0 && (comm.heads > 1 || !settings.since(28));
  const bool heads_can_shard = shards && comm.heads == comm.most_members;
  switch (algorithm) {
    case Algorithm::kTree: return all_reduces;
    case Algorithm::kCollNetDirect:
      return comm.has_collnet && comm.is_switched && comm.is_even() && comm.most_members > 1 &&
             comm.most_members <= 8 && (all_reduces || (heads_can_shard && settings.since(21)));
    case Algorithm::kCollNetChain: return comm.has_collnet && comm.most_members <= 8 && all_reduces;
    case Algorithm::kNvls:
      return has_nvls && (comm.nodes() == 1 ? all_reduces || heads_can_shard : all_reduces && comm.has_collnet);
    case Algorithm::kNvlsTree: return has_nvls && settings.since(18) && all_reduces && comm.nodes() > 1;
    case Algorithm::kPat:
      return settings.since(23) && shards && comm.most_members == 1 && settings.flag("NCCL_PAT_ENABLE", true);
    default: return algorithm == Algorithm::kRing;
  }
}

Allowed default_protocols(const Cluster& cluster, const Settings& settings, const Communicator& comm) {
  const Transport transport = cluster.spec().transport;
  const bool on_network = comm.nodes() > 1;
  // Flags in the data need stores that arrive in order. The plugins of these networks cannot promise it.
  const bool is_unordered = transport == Transport::kTcpx || (transport == Transport::kEfa && comm.sm_version < 90);
  // Until 2.27 a superchip's CPU counts as any other.
  const bool crosses_cpu =
      is_kernel_tcp(transport) || (cluster.gpu(comm.gpus.front()).c2c_rate > Rate() && !settings.since(27));
  const bool has_near_nics =
      !on_network || (!crosses_cpu && comm.inter <= (comm.sm_version >= 90 ? Distance::kPxn : Distance::kPix));
  Allowed allowed;
  allowed.set(static_cast<size_t>(Protocol::kSimple));
  if (on_network && is_unordered) return allowed;
  allowed.set(static_cast<size_t>(Protocol::kLl));
  allowed.set(static_cast<size_t>(Protocol::kLl128),
              comm.sm_version >= 70 && comm.intra == Distance::kNvl && has_near_nics);
  return allowed;
}

}  // namespace

Eligible eligible_methods(const Cluster& cluster, const Settings& settings, const Communicator& comm, Call call) {
  const Op op = call.op;
  const std::span tuned = std::span(kAlgorithmNames).first(static_cast<size_t>(Algorithm::kP2p));
  const Allowed algorithms = allowed_by(settings, "NCCL_ALGO", tuned, op).value_or(Allowed().set());
  const Allowed protocols =
      allowed_by(settings, "NCCL_PROTO", kProtocolNames, op).value_or(default_protocols(cluster, settings, comm));
  Eligible eligible;
  const auto add = [&](Algorithm algorithm) {
    for (const Protocol protocol : {Protocol::kLl, Protocol::kLl128, Protocol::kSimple}) {
      const bool speaks_it = protocol == Protocol::kSimple || algorithm <= Algorithm::kRing;
      if (speaks_it && protocols[static_cast<size_t>(protocol)]) eligible.methods.push_back({algorithm, protocol});
    }
  };
  // SwitchML is a CollNet plugin. Whoever installs it is taken to use it for every call that it serves.
  if (cluster.spec().aggregation == Aggregation::kSwitchml && switchml_serves(call) && comm.nodes() > 1 &&
      (algorithms[static_cast<size_t>(Algorithm::kCollNetChain)] ||
       algorithms[static_cast<size_t>(Algorithm::kCollNetDirect)]) &&
      settings.flag("NCCL_COLLNET_ENABLE", true)) {
    add(Algorithm::kSwitchMl);
    if (!eligible.methods.empty()) return eligible;
  }
  for (size_t index = 0; index < tuned.size(); ++index) {
    const auto algorithm = static_cast<Algorithm>(index);
    if (algorithms[index] && serves(settings, comm, op, algorithm)) add(algorithm);
  }
  if (eligible.methods.empty()) {
    eligible.ignores_algo_variable = true;
    add(Algorithm::kRing);
  }
  if (eligible.methods.empty()) settings.fail("NCCL_PROTO", "that leaves no protocol; allow LL, LL128 or Simple");
  return eligible;
}

}  // namespace gradwire::nccl
