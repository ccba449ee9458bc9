#include "host/scenario.h"

#include <fstream>
#include <nlohmann/json.hpp>
#include <sstream>

#include "host/error.h"
#include "host/scenario_text.h"

namespace probe {
namespace {

// The value at a path such as "collective.op", or null.
const Json* find(const Json& scenario, const std::string& path) {
  const Json* value = &scenario;
  for (const std::string& key : split(path, '.')) {
    if (!value->contains(key)) return nullptr;
    value = &value->at(key);
  }
  return value;
}

// Numbers and strings go through the same parsers as flags do.
std::string text_of(const Json& value) { return value.is_string() ? value.get<std::string>() : one_line(value); }

std::vector<std::string> list_of(const Json& value, const std::string& key) {
  if (!value.is_array() || value.empty()) throw BadInput(key + ": " + value.dump() + " is not a list of values");
  std::vector<std::string> texts;
  for (const Json& item : value) texts.push_back(text_of(item));
  return texts;
}

void apply_collective(const Json* collective, Options& options) {
  if (collective == nullptr || !collective->is_object()) {
    throw BadInput("there is no 'collective' object; `gradwire collective --print-scenario` writes one");
  }
  for (const auto& [name, value] : collective->items()) {
    const std::string key = "collective." + name;
    parse_choice(name, "collective", {"op", "sizes", "gpus_per_node", "gpus_per_process"});
    if (name == "op") options.ops = {static_cast<Op>(parse_choice(text_of(value), key, op_names()))};
    if (name == "gpus_per_process") options.gpus_per_process = parse_count(text_of(value), key, 1);
    if (name == "sizes") {
      options.sizes.clear();
      for (const std::string& size : list_of(value, key)) options.sizes.push_back(parse_bytes(size, key));
    }
  }
}

void apply_nccl(const Json& scenario, Options& options) {
  if (const Json* version = find(scenario, "nccl.version")) options.scenario_nccl_version = text_of(*version);
  const Json* env = find(scenario, "nccl.env");
  if (env == nullptr) return;
  if (!env->is_object()) throw BadInput("nccl.env: " + env->dump() + " is not an object");
  for (const auto& [name, value] : env->items()) options.nccl_env[name] = text_of(value);
}

void apply_cluster(const Json& scenario, Options& options) {
  if (const Json* nodes = find(scenario, "cluster.nodes")) {
    options.scenario_nodes = parse_count(text_of(*nodes), "cluster.nodes", 1);
  }
  const std::string each = "cluster.socket.flow_rates";
  const std::string all = "cluster.socket.flow_rate";
  if (const Json* rates = find(scenario, each)) {
    for (const std::string& rate : list_of(*rates, each)) {
      options.pacing_bytes_per_s.push_back(parse_bytes_per_second(rate, each));
    }
  } else if (const Json* rate = find(scenario, all)) {
    options.pacing_bytes_per_s = {parse_bytes_per_second(text_of(*rate), all)};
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
    apply_collective(find(scenario, "collective"), options);
    apply_nccl(scenario, options);
    apply_cluster(scenario, options);
  } catch (const BadInput& error) {
    throw BadInput(path + ": " + error.what());
  }
}

}  // namespace probe
