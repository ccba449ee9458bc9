#include <gmock/gmock.h>

#include <filesystem>
#include <nlohmann/json.hpp>
#include <set>

#include "io/files.h"
#include "io/schema.h"
#include "tests/support.h"

namespace gradwire {
namespace {

using testing::HasSubstr;

// The part of JSON Schema that ours uses.
bool conforms(const Json& value, const Json& schema, const Json& root) {
  if (schema.contains("$ref"))
    return conforms(value, root[Json::json_pointer(schema["$ref"].get<std::string>().substr(1))], root);
  const auto lists = [&](const char* key, const auto& matches) {
    return !schema.contains(key) || std::any_of(schema[key].begin(), schema[key].end(), matches);
  };
  const auto has_type = [&](const Json& type) {
    return type == value.type_name() || (type == "integer" && value.is_number());
  };
  if (!lists("type", has_type) || !lists("enum", [&](const Json& name) { return name == value; }) ||
      !lists("anyOf", [&](const Json& option) { return conforms(value, option, root); })) {
    return false;
  }
  if (value.is_number()) return value >= schema.value("minimum", value) && value <= schema.value("maximum", value);
  if (!value.is_structured()) return true;
  for (const auto& item : value.items()) {
    const Json::json_pointer place(value.is_array() ? "/items" : "/properties/" + item.key());
    const bool is_good = schema.contains(place) ? conforms(item.value(), schema[place], root)
                                                : schema.value("additionalProperties", true);
    if (!is_good) return false;
  }
  return true;
}

// The keys that a source file asks a Fields for by name.
std::set<std::string> keys_read_in(const std::string& source) {
  std::set<std::string> keys;
  for (const std::string call : {".integer(\"", ".number(\"", ".boolean(\"", ".text(\"", ".bytes(\"", ".rate(\"",
                                 ".seconds(\"", ".object(\"", ".list(\"", ".has(\"", ">(\""}) {
    for (size_t at = 0; (at = source.find(call, at)) != std::string::npos;) {
      at += call.size();
      const std::string key = source.substr(at, source.find('"', at) - at);
      if (!key.empty() && key.find_first_not_of("abcdefghijklmnopqrstuvwxyz_") == std::string::npos) keys.insert(key);
    }
  }
  return keys;
}

// In one test, as the schema takes a moment to work out. If a key is missing, add a scenario that reaches it to
// first_trials in io/schema.cpp.
TEST(Schema, HasEveryKeyAndTellsGoodScenariosFromBad) {
  const Json schema = scenario_schema();
  const std::string text = schema.dump();
  size_t keys = 0;
  for (const auto& file : std::filesystem::directory_iterator("io")) {
    if (!file.path().string().ends_with("_reader.cpp")) continue;
    for (const std::string& key : keys_read_in(read_file(file.path()))) {
      EXPECT_NE(text.find('"' + key + "\":{"), std::string::npos) << file.path() << " reads " << key;
      ++keys;
    }
  }
  EXPECT_GT(keys, 100);

  for (
      const char* good : {
          R"({"cluster": {"from": "oci-bm-gpu4.8", "nodes": 9, "faults": [{"kind": "slow-gpu", "rank": 5, "factor": 0.8}]},
               "nccl": {"env": {"NCCL_ALGO": "Ring"}}, "collective": {"nodes": 7, "sizes": [1024, "1GiB"]}})",
          R"({"cluster": "dgx-h100", "training": {"model": "llama3-8b", "gpus": 8, "global_batch": 8, "tokens": "1B"}})",
          R"({"cluster": {"nodes": 4}, "jobs": [{"placement": [0, 3], "collective": {"sizes": 8}}]})"}) {
    EXPECT_TRUE(conforms(test::scenario(good), schema, schema)) << good;
    EXPECT_TRUE(conforms(test::run(good)["scenario"], schema, schema)) << "resolved " << good;
  }
  for (const char* bad : {R"({"cluster": {"nodez": 2}})", R"({"cluster": {"nodes": 0}})", R"({"engine": "fluid"})",
                          R"({"cluster": {"node": {"nic_rate": 100}}})", R"({"jobs": [{"training": {"tp": true}}]})"}) {
    EXPECT_FALSE(conforms(test::scenario(bad), schema, schema)) << bad;
  }
}

TEST(Input, AScenarioAsPeopleTypeItGivesTheCleanOnesResult) {
  const Json clean =
      test::run(R"({"cluster": {"nodes": 2, "node": {"nic_rate": "100Gb/s"}}, "collective": {"sizes": [1000000]}})");
  EXPECT_EQ(
      clean,
      test::run("# mine\r\n{\"Cluster\": {\"NODES\": \"2\", /* , */ \"node\": {\"nic-rate\": \" 100 Gbps \",},},\r\n"
                "\"collective\": {\"op\": \"AllReduce\", \"sizes\": [1e6, // one\r\n]}}"));
}

TEST(Input, WhatCannotBeMeantIsRefusedAtOnce) {
  EXPECT_THAT(test::refusal("{\"seed\": 1,\n\"s\\u0065ed\": 2}"), HasSubstr("line 2: the key \"seed\" appears twice"));
  EXPECT_THAT(test::refusal(R"({"seed": 1, "Seed": 2})"), HasSubstr("twice"));
  EXPECT_THAT(test::refusal("{\"seed\": [,]}"), HasSubstr("not valid JSON"));
  EXPECT_THAT(test::refusal("{\u201cseed\u201d: 1}"), HasSubstr("word processor"));
  EXPECT_THAT(test::refusal("{'seed': 1}"), HasSubstr("double quotes"));
  EXPECT_THAT(test::refusal(R"({"cluster": {"nodes": 1}, "training": {"model": "llama3-8b", "gpus": 9}})"),
              HasSubstr("raise cluster.nodes"));
  std::string crowded = "{";
  for (int key = 0; key < 5000; ++key) crowded += '"' + std::to_string(key) + "\": 0,";
  EXPECT_THAT(test::refusal(crowded + "}"), HasSubstr("limit of 4096 keys"));
}

}  // namespace
}  // namespace gradwire
