#include "io/network_reader.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <set>

#include "io/names.h"
#include "sim/hash.h"

namespace gradwire {
namespace {

nccl::Settings read_nccl(Fields& fields, const std::string& installed) {
  const int version = read_nccl_version(fields, "version", installed).code;
  Fields& env = fields.object("env");
  std::map<std::string, std::string> variables;
  for (const std::string& name : env.keys()) {
    if (env.has(name) && !variables.emplace(nccl::upper_case(name), env.text(name)).second)
      env.fail(name, "this variable is set twice; keep one");
  }
  return {version, variables};
}

}  // namespace

// "2.19.3", "2.21" and "v2.30.7-1" all name releases.
NcclVersion read_nccl_version(Fields& fields, std::string_view key, const std::string& fallback) {
  const std::string text = fields.text(key, fallback);
  std::array<int, 3> parts{};
  const char* const end = text.data() + text.size();
  const char* at = text.data() + (text.starts_with('v') ? 1 : 0);
  size_t count = 0;
  while (count < parts.size()) {
    const auto [next, error] = std::from_chars(at, end, parts.at(count));
    if (error != std::errc()) break;
    ++count;
    at = next;
    if (at == end || *at != '.') break;
    ++at;
  }
  const bool ends_well = at == end || *at == '-' || *at == '+';
  if (count < 2 || !ends_well || parts[0] != 2 || parts[1] < 4 || parts[1] > 99 || parts[2] < 0 || parts[2] > 99) {
    fields.fail(key, "use a release of NCCL 2 from 2.4 on, such as \"2.19.3\" (in a file, with its quotes)");
  }
  return {text, nccl::version_code(2, parts[1], parts[2])};
}

NetworkOptions read_network_options(Fields& scenario, const std::string& nccl_version) {
  NetworkOptions options;
  options.seed = scenario.integer("seed", {0, 0x1p53}, 0);
  options.engine = read_choice<EngineKind>(scenario, "engine", EngineKind::kFlow);
  Fields& shortcuts = scenario.object("shortcuts");
  options.shortcuts = {shortcuts.boolean("fold", true),         shortcuts.boolean("memoise", true),
                       shortcuts.boolean("skip_periods", true), shortcuts.boolean("closed_form", true),
                       shortcuts.boolean("lockstep", true),     shortcuts.boolean("screen", true)};
  options.nccl = read_nccl(scenario.object("nccl"), nccl_version);
  return options;
}

PacketOptions read_packet_options(Fields& fields) {
  const PacketOptions usual;
  return {.time_limit = fields.seconds("time_limit", {0, 1e18}, usual.time_limit),
          .pfc = fields.boolean("pfc", usual.pfc),
          .dcqcn = fields.boolean("dcqcn", usual.dcqcn),
          .loss = fields.number("loss", {0, 0.2}, usual.loss)};
}

std::vector<int> read_placement(Fields& owner, std::vector<int>& free, int count, uint64_t seed) {
  std::vector<int> taken;
  std::set<int> left(free.begin(), free.end());
  if (owner.is_list("placement")) {
    Fields& list = owner.list("placement");
    for (const std::string& index : list.keys()) {
      taken.push_back(static_cast<int>(list.integer(index, {0, 1e9})));
      if (left.erase(taken.back()) == 0)
        list.fail(index, "that node is taken, or the cluster has no such node; they count from 0");
    }
    if (taken.empty()) owner.fail("placement", "list at least one node, or use \"packed\" or \"scattered\"");
  } else {
    taken = free;
    if (owner.choice<size_t>("placement", {"packed", "scattered"}, 0) == 1) {
      std::ranges::sort(taken, {}, [&](int node) { return hash_of(seed, node, count); });
    }
    taken.resize(std::min<size_t>(count, taken.size()));
    for (const int node : taken) left.erase(node);
  }
  free.assign(left.begin(), left.end());
  return taken;
}

}  // namespace gradwire
