// What has been released keeps working. files/ holds inputs as the release saved them, or shipped them as examples.
#include <gmock/gmock.h>

#include <filesystem>
#include <nlohmann/json.hpp>
#include <set>

#include "io/files.h"
#include "io/schema.h"
#include "tests/support.h"

namespace gradwire {
namespace {

using Keys = std::set<std::string>;

Json offered(const char* part) { return read_json_file("tests/released/offered.json").at(part); }

void add_schema_keys(const Json& schema, const std::string& path, Keys& keys) {
  const Json properties = schema.value("properties", Json::object());
  for (const auto& [name, inner] : properties.items()) {
    std::string key = path;
    key += (path.empty() ? "" : ".") + name;
    keys.insert(key);
    add_schema_keys(inner, key, keys);
  }
  if (schema.contains("items")) add_schema_keys(schema["items"], path, keys);
  for (const Json& form : schema.value("anyOf", Json::array())) add_schema_keys(form, path, keys);
  for (const Json& choice : schema.value("enum", Json::array())) keys.insert(path + "=" + choice.get<std::string>());
}

void add_result_keys(const Json& value, const std::string& prefix, Keys& keys) {
  if (!value.is_structured()) return;
  for (const auto& item : value.items()) {
    if (value.is_object()) keys.insert(prefix + item.key());
    add_result_keys(item.value(), value.is_object() ? prefix + item.key() + "." : prefix, keys);
  }
}

// The command, with the names of released files made paths.
std::string on_released_files(const std::string& line) {
  std::istringstream words(line);
  std::string command;
  for (std::string word; words >> word;) {
    const std::string path = "tests/released/files/" + word;
    command += (std::filesystem::exists(path) ? path : word) + " ";
  }
  return command;
}

TEST(Released, FlagsAreStillThere) {
  const Json commands = offered("flags");
  for (const auto& [command, flags] : commands.items()) {
    const std::string help = test::command(command + " --help").out;
    for (const std::string flag : flags)
      EXPECT_THAT(help, testing::ContainsRegex("(\n  |,)" + flag + "[ ,]")) << command;
  }
}

TEST(Released, ScenarioKeysAndTheirChoicesAreStillRead) {
  Keys keys;
  add_schema_keys(scenario_schema(), "", keys);
  for (const std::string key : offered("scenario_keys")) EXPECT_TRUE(keys.contains(key)) << key;
}

TEST(Released, ConstantsCanStillBeSetByName) {
  Json scenario = test::scenario(R"({"cluster": {"node": {"gpus": 2}}, "collective": {"sizes": 8}})");
  const Json constants = offered("constants");
  for (const auto& [name, value] : constants.items()) scenario["cluster"]["constants"][name] = value;
  EXPECT_NO_THROW(test::simulated(scenario));
}

TEST(Released, PresetsAreStillThere) {
  const Json listed = Json::parse(test::command("list --json").out);
  const Json presets = offered("presets");
  for (const auto& [kind, names] : presets.items()) {
    for (const std::string name : names) EXPECT_TRUE(listed.at(kind).contains(name)) << name;
  }
}

TEST(Released, FilesOpenAndResultsKeepTheirKeys) {
  const Json commands = offered("result_keys");
  for (const auto& [line, wanted] : commands.items()) {
    const test::Outcome outcome = test::command(on_released_files(line) + "--json");
    ASSERT_EQ(outcome.status, 0) << line << ": " << outcome.err;
    Keys keys;
    add_result_keys(Json::parse(outcome.out), "", keys);
    for (const std::string key : wanted) EXPECT_TRUE(keys.contains(key)) << line << ": " << key;
  }
}

TEST(Released, AnOlderModelsSweepIsKeptWholeAndNeverAddedTo) {
  const test::Scratch scratch;
  const std::string rows = read_file("tests/released/files/sweep.csv");
  const std::string path = scratch.write("sweep.csv", rows);
  const test::Outcome outcome =
      test::command(on_released_files("sweep oracle-alltoall.json --vary cluster.nodes=2,4,8 -o ") + path);
  EXPECT_THAT(outcome.err, testing::HasSubstr("version of gradwire"));
  EXPECT_EQ(read_file(path), rows);
}

}  // namespace
}  // namespace gradwire
