#pragma once

#include <gmock/gmock.h>
#include <unistd.h>

#include <filesystem>
#include <nlohmann/json.hpp>

#include "scenario/files.h"
#include "scenario/simulate.h"
#include "sim/error.h"

namespace gradwire {

// A test with a folder of its own for the files that it gives to scenarios.
class ScratchTest : public testing::Test {
 protected:
  void SetUp() override { std::filesystem::create_directories(folder_); }
  void TearDown() override { std::filesystem::remove_all(folder_); }

  std::string save(const std::string& name, std::string_view content) const {
    write_file(folder_ / name, content);
    return folder_ / name;
  }

  static Json simulate_text(const std::string& scenario) { return simulate(parse_json(scenario, "test")); }

  static std::string refusal_of(const std::string& scenario) {
    try {
      simulate_text(scenario);
    } catch (const InputError& error) {
      return error.what();
    }
    return "accepted";
  }

  const std::filesystem::path folder_ =
      std::filesystem::path(testing::TempDir()) / ("gradwire-scratch-" + std::to_string(getpid()));
};

}  // namespace gradwire
