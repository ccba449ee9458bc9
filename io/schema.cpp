#include "io/schema.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <deque>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "io/catalog.h"
#include "io/fields.h"
#include "io/scenario_reader.h"
#include "sim/error.h"

// The readers are the only definition of a scenario. So they are given trial scenarios, and what they ask for is
// noted; each new key, object, list or choice makes a further trial, until nothing new turns up.
namespace gradwire {
namespace {

using Kind = Question::Kind;

// Each workload, at a size. A limit that differs between two sizes follows from other keys, and is not stated.
std::vector<Json> first_trials(int size) {
  const Json cluster{{"nodes", size}, {"node", {{"gpus", size}}}};
  const Json model{{"layers", size}, {"hidden", 128 * size}, {"experts", size}};
  const Json network{{"model", {{"blocks", {{{"products", Json::array({{1, 1}})}}}}}}, {"seq_len", 1}};
  return {{{"cluster", cluster}, {"collective", {{"sizes", 1}}}},
          {{"cluster", cluster}, {"training", {{"model", model}, {"global_batch", size * size}}}},
          {{"cluster", cluster}, {"training", network}},
          {{"cluster", cluster}, {"jobs", {{{"nodes", size}, {"collective", {{"sizes", 1}}}}}}},
          {{"trace", {{"files", ""}}}},
          parse_json(R"({"cluster": {"fabric": {"switches": [{"name": "a", "nodes": 0}, {"name": "b"}],
                                                "links": [{"from": "a", "to": "b"}]}}})",
                     "trial")};
}

std::vector<std::string> steps_of(const std::string& path) {
  std::vector<std::string> steps(1);
  for (const char letter : path) {
    if (letter == '.' || letter == '[') {
      steps.emplace_back();
    } else if (letter != ']') {
      steps.back() += letter;
    }
  }
  return steps;
}

bool is_list_index(const std::string& step) { return std::isdigit(static_cast<unsigned char>(step[0])) != 0; }

// A lone value that stood for a list becomes one.
Json with_value(Json scenario, const std::string& path, Json value) {
  Json* place = &scenario;
  for (const std::string& step : steps_of(path)) {
    if (is_list_index(step) && !place->is_array()) *place = Json::array({*place});
    if (!is_list_index(step) && !place->is_object()) *place = Json::object();
    place = is_list_index(step) ? &(*place)[std::stoul(step)] : &(*place)[step];
  }
  *place = std::move(value);
  return scenario;
}

Json acceptable_answer(const Question& question) {
  switch (question.kind) {
    case Kind::kInteger:
    case Kind::kNumber:
    case Kind::kBytes: return question.range.low;
    case Kind::kBoolean: return true;
    case Kind::kRate: return "1Gb/s";
    case Kind::kTime: return fmt::format("{}s", question.range.low);
    case Kind::kChoice: return question.names.front();
    case Kind::kText: return "";
    case Kind::kObject: return Json::object();
    case Kind::kList: return Json::array({1});
    default: return 1;
  }
}

void add_once(Json& list, const Json& value) {
  if (std::find(list.begin(), list.end(), value) == list.end()) list.push_back(value);
}

class SchemaExplorer {
 public:
  Json explore();

 private:
  void run(const Json& trial);
  Json* schema_at(const std::string& path);
  void note(const Question& question, Json& schema);
  void add_trials(const Question& question, const Json& trial);
  void add_what_is_read_directly();

  Json root_{{"$schema", "http://json-schema.org/draft-07/schema#"}, {"title", "gradwire scenario"}};
  std::deque<Json> trials_;
  std::set<std::pair<std::string, Kind>> asked_;
};

// Null inside an object that repeats another.
Json* SchemaExplorer::schema_at(const std::string& path) {
  const std::map<std::string, std::string> repeats{{"jobs[0].collective", "#/properties/collective"},
                                                   {"jobs[0].training", "#/properties/training"},
                                                   {"cluster.groups[0].node", "#/properties/cluster/properties/node"}};
  Json* schema = &root_;
  for (const std::string& step : steps_of(path)) {
    if (schema->contains("$ref")) return nullptr;
    schema = is_list_index(step) ? &(*schema)["items"] : &(*schema)["properties"][step];
    if (schema->is_null()) *schema = Json::object();
  }
  if (repeats.contains(path)) (*schema)["$ref"] = repeats.at(path);
  return schema->contains("$ref") ? nullptr : schema;
}

void SchemaExplorer::note(const Question& question, Json& schema) {
  const std::map<Kind, Names> types{{Kind::kInteger, {"integer", "string"}},
                                    {Kind::kNumber, {"number", "string"}},
                                    {Kind::kBytes, {"number", "string"}},
                                    {Kind::kBoolean, {"boolean"}},
                                    {Kind::kText, {"string", "number"}},
                                    {Kind::kRate, {"string"}},
                                    {Kind::kTime, {"string"}},
                                    {Kind::kChoice, {"string"}},
                                    {Kind::kObject, {"object"}},
                                    {Kind::kList, {"array"}},
                                    {Kind::kAnyKeys, {"object"}}};
  const std::map<Kind, const char*> hints{{Kind::kBytes, "A size, such as 4096, \"100MB\" or \"1GiB\""},
                                          {Kind::kRate, "A rate, such as \"100Gb/s\" or \"12.5GB/s\""},
                                          {Kind::kTime, "A time, such as \"2us\" or \"30 days\""}};
  if (question.kind == Kind::kAny) return;
  for (const std::string& type : types.at(question.kind)) add_once(schema["type"], type);
  if (hints.contains(question.kind)) schema["description"] = hints.at(question.kind);
  if (question.kind == Kind::kObject) schema.emplace("additionalProperties", false);
  if (question.kind == Kind::kAnyKeys) schema["additionalProperties"] = true;
  for (const std::string& name : question.names) add_once(schema["enum"], name);
  if (question.kind > Kind::kBytes) return;
  for (const auto& [key, limit] : {std::pair("minimum", question.range.low), {"maximum", question.range.high}}) {
    if (schema.emplace(key, limit).first.value() != limit) schema[key] = nullptr;
  }
}

void SchemaExplorer::add_trials(const Question& question, const Json& trial) {
  std::string general;
  for (const std::string& step : steps_of(question.path)) general += is_list_index(step) ? "[]" : "." + step;
  if (!asked_.emplace(general, question.kind).second) return;
  for (const std::string& name : question.names) trials_.push_back(with_value(trial, question.path, name));
  if (question.kind == Kind::kAny || question.kind == Kind::kObject || question.kind == Kind::kList)
    trials_.push_back(with_value(trial, question.path, acceptable_answer(question)));
}

void SchemaExplorer::run(const Json& trial) {
  std::vector<Question> questions;
  try {
    Fields scenario(trial, "", &questions);
    question_scenario(scenario);
  } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): what was asked until then is all that is wanted.
  }
  std::set<std::string> typed;
  for (const Question& question : questions) {
    if (question.kind != Kind::kAny) typed.insert(question.path);
  }
  for (const Question& question : questions) {
    if (question.kind == Kind::kAny && typed.contains(question.path)) continue;
    Json* schema = schema_at(question.path);
    if (schema == nullptr) continue;
    note(question, *schema);
    add_trials(question, trial);
    if (question.is_missing) trials_.push_front(with_value(trial, question.path, acceptable_answer(question)));
  }
}

// These are looked at before any Fields sees them.
void SchemaExplorer::add_what_is_read_directly() {
  const auto presets = [](const Json& all) { return Json{{"type", "string"}, {"examples", names_in(all)}}; };
  *schema_at("cluster.from") = presets(cluster_presets());
  *schema_at("cluster.groups[0].from") = presets(cluster_presets());
  *schema_at("cluster.node.gpu.from") = presets(gpu_presets());
  *schema_at("training.model.from") = presets(embedded_json("workloads/data/models.json"));
  for (const char* path : {"cluster", "cluster.node.gpu", "training.model", "cluster.fabric.switches[0]"})
    add_once((*schema_at(path))["type"], "string");
  Json& constants = *schema_at("cluster.constants");
  constants["additionalProperties"] = false;
  for (const auto& [name, constant] : default_constants().table())
    constants["properties"][name] = {{"type", "number"}, {"description", constant.unit}};
  for (const auto& entry : former_constants())
    constants["properties"][entry.first] = {{"type", "number"}, {"description", "A former name"}};
  *schema_at("cluster.alternatives[0].constants") = {{"$ref", "#/properties/cluster/properties/constants"}};
}

// A list may be written as its one item, and choices say nothing about a list in their place.
void settle(Json& schema) {
  for (const char* key : {"minimum", "maximum"}) {
    if (schema.contains(key) && schema[key].is_null()) schema.erase(key);
  }
  if (schema.contains("properties")) {
    for (Json& property : schema["properties"]) settle(property);
  }
  if (!schema.contains("items")) return;
  settle(schema["items"]);
  Json list{{"type", "array"}, {"items", schema["items"]}};
  const Json other = schema.contains("enum") ? Json{{"enum", schema["enum"]}} : schema["items"];
  if (other.contains("properties")) {
    schema = std::move(list);
  } else {
    schema = {{"anyOf", {std::move(list), other}}};
  }
}

Json SchemaExplorer::explore() {
  root_.update({{"type", "object"}, {"additionalProperties", false}});
  for (const int size : {1, 2}) {
    for (const Json& trial : first_trials(size)) run(trial);
  }
  while (!trials_.empty()) {
    const Json trial = std::move(trials_.front());
    trials_.pop_front();
    run(trial);
  }
  add_what_is_read_directly();
  settle(root_);
  return std::move(root_);
}

}  // namespace

Json scenario_schema() { return SchemaExplorer().explore(); }

}  // namespace gradwire
