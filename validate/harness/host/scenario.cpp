#include "host/scenario.h"

#include <fstream>
#include <sstream>

#include "host/error.h"
#include "host/json.h"

namespace probe {
namespace {

// Numbers and strings go through the same parsers as flags do.
std::string text_of(const Json& value) {
  const auto* text = value.as<std::string>();
  return text != nullptr ? *text : value.dump();
}

std::vector<std::string> list_of(const Json& value, const std::string& key) {
  const auto* items = value.as<Json::Array>();
  if (items == nullptr || items->empty()) throw BadInput(key + ": " + value.dump() + " is not a list of values");
  std::vector<std::string> texts;
  for (const Json& item : *items) texts.push_back(text_of(item));
  return texts;
}

void apply_collective(const Json* collective, Options& options) {
  if (collective == nullptr || collective->as<Json::Object>() == nullptr) {
    throw BadInput("there is no 'collective' object; `gradwire collective --print-scenario` writes one");
  }
  for (const auto& [name, value] : *collective->as<Json::Object>()) {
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
  if (const Json* version = scenario.find("nccl.version")) options.scenario_nccl_version = text_of(*version);
  const Json* env = scenario.find("nccl.env");
  if (env == nullptr) return;
  if (env->as<Json::Object>() == nullptr) throw BadInput("nccl.env: " + env->dump() + " is not an object");
  for (const auto& [name, value] : *env->as<Json::Object>()) options.nccl_env[name] = text_of(value);
}

void apply_cluster(const Json& scenario, Options& options) {
  if (const Json* nodes = scenario.find("cluster.nodes")) {
    options.scenario_nodes = parse_count(text_of(*nodes), "cluster.nodes", 1);
  }
  const std::string each = "cluster.socket.flow_rates";
  const std::string all = "cluster.socket.flow_rate";
  if (const Json* rates = scenario.find(each)) {
    for (const std::string& rate : list_of(*rates, each)) {
      options.pacing_bytes_per_s.push_back(parse_bytes_per_second(rate, each));
    }
  } else if (const Json* rate = scenario.find(all)) {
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
    const Json scenario = Json::parse(text.str());
    apply_collective(scenario.find("collective"), options);
    apply_nccl(scenario, options);
    apply_cluster(scenario, options);
  } catch (const BadInput& error) {
    throw BadInput(path + ": " + error.what());
  }
}

}  // namespace probe
