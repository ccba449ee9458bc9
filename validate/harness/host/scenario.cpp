#include "host/scenario.h"

#include <fstream>
#include <nlohmann/json.hpp>
#include <sstream>

#include "host/error.h"
#include "host/scenario_text.h"

namespace probe {
namespace {

// The value at a path such as "collective.op", however its keys are spelt. Null if it is left out, or is null.
const Json* find(const Json& object, const std::string& path) {
  if (!object.is_object()) return nullptr;
  const size_t dot = path.find('.');
  for (const auto& [key, value] : object.items()) {
    if (simplified(key) != simplified(path.substr(0, dot)) || value.is_null()) continue;
    return dot == std::string::npos ? &value : find(value, path.substr(dot + 1));
  }
  return nullptr;
}

// Numbers and strings go through the same parsers as flags do.
std::string text_of(const Json& value) { return value.is_string() ? value.get<std::string>() : one_line(value); }

// One value stands for a list of one.
std::vector<std::string> list_of(const Json& value, const std::string& key) {
  if (value.is_object() || value.empty()) throw BadInput(key + ": " + value.dump() + " is not a list of values");
  std::vector<std::string> texts;
  for (const Json& item : value) texts.push_back(text_of(item));
  return texts;
}

std::optional<int> count_at(const Json& scenario, const std::string& key) {
  const Json* value = find(scenario, key);
  return value != nullptr ? std::optional(parse_count(text_of(*value), key, 1)) : std::nullopt;
}

void apply_collective(const Json& scenario, Options& options) {
  const Json* collective = find(scenario, "collective");
  if (collective == nullptr || !collective->is_object()) {
    throw BadInput("there is no 'collective' object; `gradwire collective --print-scenario` writes one");
  }
  for (const auto& member : collective->items()) {
    parse_name(member.key(), "collective", {"op", "sizes", "datatype", "nodes", "gpus_per_node", "gpus_per_process"});
  }
  if (const Json* op = find(*collective, "op")) options.ops = {parse_op(text_of(*op), "collective.op")};
  if (const Json* datatype = find(*collective, "datatype")) {
    options.datatype = parse_datatype(text_of(*datatype), "collective.datatype");
  }
  if (const Json* sizes = find(*collective, "sizes")) {
    const std::string key = "collective.sizes";
    options.sizes.clear();
    for (const std::string& size : list_of(*sizes, key)) options.sizes.push_back(parse_bytes(size, key));
  }
  options.gpus_per_node = count_at(scenario, "collective.gpus_per_node");
  options.gpus_per_process = count_at(scenario, "collective.gpus_per_process").value_or(1);
  options.scenario_nodes = count_at(scenario, "collective.nodes");
  if (!options.scenario_nodes) options.scenario_nodes = count_at(scenario, "cluster.nodes");
}

void apply_nccl(const Json& scenario, Options& options) {
  if (const Json* version = find(scenario, "nccl.version")) options.scenario_nccl_version = text_of(*version);
  const Json* env = find(scenario, "nccl.env");
  if (env == nullptr) return;
  if (!env->is_object()) throw BadInput("nccl.env: " + env->dump() + " is not an object");
  for (const auto& [name, value] : env->items()) {
    if (!value.is_null()) options.nccl_env[upper_case(name)] = text_of(value);
  }
}

void apply_flow_rates(const Json& scenario, Options& options) {
  for (const std::string key : {"cluster.socket.flow_rates", "cluster.socket.flow_rate"}) {
    const Json* rates = find(scenario, key);
    if (rates == nullptr) continue;
    for (const std::string& rate : list_of(*rates, key)) {
      options.pacing_bytes_per_s.push_back(parse_bytes_per_second(rate, key));
    }
    return;
  }
}

}  // namespace

void apply_scenario_file(const std::string& path, Options& options) {
  const std::ifstream file(path == "-" ? "/dev/stdin" : path);
  if (!file) throw BadInput(path + ": cannot open this scenario");
  std::ostringstream text;
  text << file.rdbuf();
  try {
    const Json scenario = parse_scenario_text(text.str());
    apply_collective(scenario, options);
    apply_nccl(scenario, options);
    apply_flow_rates(scenario, options);
  } catch (const BadInput& error) {
    throw BadInput(path + ": " + error.what());
  }
}

}  // namespace probe
