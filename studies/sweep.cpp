#include "studies/sweep.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <set>

#include "io/cluster_reader.h"
#include "io/embedded.h"
#include "io/files.h"
#include "io/result_writer.h"
#include "io/scenario_reader.h"
#include "scenario/simulate.h"
#include "sim/error.h"
#include "sim/hash.h"
#include "studies/run.h"
#include "studies/sweep_columns.h"

namespace gradwire {
namespace {

constexpr size_t kMostSweepPoints = 1'000'000;
constexpr uintmax_t kLargestHashedFile = 1 << 26;  // A trace can take gigabytes; then its size stands for it.

const SweptWorkload& swept_workload(const std::string& name) {
  return *std::ranges::find(swept_workloads(), name, &SweptWorkload::name);
}

std::string swept_workload(const Json& scenario, const Json& grid) {
  for (const SweptWorkload& workload : swept_workloads()) {
    if (scenario.contains(workload.name) && !scenario[workload.name].is_null()) return workload.name;
    for (const auto& axis : grid.items()) {
      if (axis.key().substr(0, axis.key().find('.')) == workload.name) return workload.name;
    }
  }
  throw InputError(
      "the scenario has no workload to sweep; give it \"collective\", \"training\", \"trace\" or \"jobs\"");
}

// Null if there is nothing at the dotted key.
Json value_at(const Json& document, std::string_view key) {
  if (document.is_object() && document.contains(key)) return document[key];
  const size_t dot = key.find('.');
  const std::string first(key.substr(0, dot));
  if (!document.is_structured()) return {};
  for (const auto& item : document.items()) {
    if (item.key() == first) return dot == key.npos ? item.value() : value_at(item.value(), key.substr(dot + 1));
  }
  return {};
}

uint64_t hash_of_text(std::string_view text, uint64_t hash = 0) {
  for (const char c : text) hash = hash_of(hash, static_cast<unsigned char>(c));
  return hash_of(hash, text.size());
}

// A string that names a file counts as the file's contents, and the order of an object's keys does not count.
uint64_t hash_of_input(const Json& value) {
  std::error_code ignored;
  if (value.is_string() && std::filesystem::is_regular_file(value.get<std::string>(), ignored)) {
    const uintmax_t size = std::filesystem::file_size(value.get<std::string>(), ignored);
    return size > kLargestHashedFile ? hash_of(size) : hash_of_text(read_file(value));
  }
  if (!value.is_structured()) return hash_of_text(compact_json(value));
  uint64_t sum = 0;
  for (const auto& item : value.items()) sum += hash_of_text(item.key(), hash_of_input(item.value()));
  return sum;
}

// An object is merged into what is there, so that one axis can move several keys together.
void assign_setting(Json& scenario, const std::string& key, const Json& value) {
  if (!value.is_object() || !value_at(scenario, key).is_object()) {
    apply_override(scenario, key + "=" + compact_json(value));
    return;
  }
  for (const auto& item : value.items()) assign_setting(scenario, key + "." + item.key(), item.value());
}

void expand_cluster_name(Json& scenario) {
  if (value_at(scenario, "cluster").is_string()) scenario["cluster"] = cluster_object(scenario["cluster"]);
}

Result simulate_task(const Json& task) {
  Json scenario = task["scenario"];
  expand_cluster_name(scenario);
  for (const auto& setting : task["settings"].items()) {
    const bool is_cluster_name = setting.key() == "cluster" && setting.value().is_string();
    assign_setting(scenario, is_cluster_name ? "cluster.from" : setting.key(), setting.value());
  }
  // The second run, on a free network, is made only for a column that may need it.
  return simulate(with_missing_layout(scenario, {.threads = 1}), {.network_cost = !task["extra_columns"].empty()});
}

// A row is a line of a file.
Json on_one_line(std::string text) {
  std::ranges::replace_if(
      text, [](char c) { return c == '\n' || c == '\r'; }, ' ');
  return text.empty() ? Json() : Json(text);
}

// The task's settings, then these values for the workload's columns and the user's, and the three that end every row.
Json sweep_row(const Json& task, const std::vector<Json>& values, const Warnings& warnings, const std::string& error,
               SweepRowId id) {
  Json row = task["settings"];
  size_t next = 0;
  const auto add = [&](const std::string& column) { row[column] = next < values.size() ? values[next++] : Json(); };
  for (const SweptWorkload::Column& column : swept_workload(task["workload"]).columns) add(column.name);
  for (const std::string key : task["extra_columns"]) add(key);
  std::string joined;
  for (const Warning& warning : warnings) joined += (joined.empty() ? "" : " | ") + warning.text;
  id.fingerprint = task["fingerprint"];
  row["warnings"] = on_one_line(joined);
  row["error"] = on_one_line(error);
  row["id"] = id.text();
  return row;
}

Json rows_of_result(const Json& task, const Result& result) {
  const SweptWorkload& workload = swept_workload(task["workload"]);
  const size_t count = workload.rows(result);
  if (count == 0) throw InputError("this point has another kind of workload; sweep each kind by itself");
  // A user's own columns are paths into what --json prints.
  const Json document = task["extra_columns"].empty() ? Json() : to_json(result);
  Json records = workload.records != nullptr ? value_at(document, workload.records) : Json();
  Json rows = Json::array();
  for (size_t row = 0; row < count; ++row) {
    std::vector<Json> values;
    values.reserve(workload.columns.size());
    for (const SweptWorkload::Column& column : workload.columns) values.push_back(column.value(result, row));
    for (const std::string key : task["extra_columns"]) {
      const Json own = value_at(records[row], key);
      values.push_back(own.is_null() ? value_at(document, key) : own);
    }
    rows.push_back(sweep_row(task, values, result.warnings, "", {.row = row + 1, .rows = count}));
  }
  return rows;
}

Json failed_rows(const Json& task, const std::string& error, SweepRowId::Outcome outcome) {
  return Json::array({sweep_row(task, {}, {}, error, {.outcome = outcome})});
}

}  // namespace

Sweep::Sweep(const Json& scenario, const Json& grid, const std::vector<std::string>& extra_columns)
    : scenario_(std::make_shared<Json>(scenario)), grid_(std::make_shared<Json>(grid)), extra_columns_(extra_columns) {
  if (!scenario.is_object()) throw InputError("a scenario is a JSON object, such as {\"cluster\": ...}");
  if (!grid.is_object() || grid.empty()) {
    throw InputError("a sweep needs a key to vary and its values, such as cluster.nodes with 2, 4 and 8");
  }
  for (const auto& axis : grid.items()) add_axis(axis.key(), axis.value());
  workload_ = swept_workload(scenario, grid);

  for (const SweptWorkload::Column& column : swept_workload(workload_).columns) columns_.emplace_back(column.name);
  columns_.insert(columns_.end(), extra_columns.begin(), extra_columns.end());
  columns_.insert(columns_.end(), {"warnings", "error", "id"});
  common_hash_ = hash_of_text(model_digest(), hash_of_input(scenario));
  for (const EmbeddedFile& file : embedded_files()) {
    if (file.path.ends_with(".json")) common_hash_ = hash_of_text(file.text, common_hash_);
  }
  for (const std::string& column : columns_) {
    if (std::ranges::count(columns_, column) > 1) {
      throw InputError(
          fmt::format("the rows already have a column \"{}\"; leave it out, and vary a key by its whole "
                      "name, such as training.tp",
                      column));
    }
    common_hash_ = hash_of_text(column, common_hash_);
  }
}

void Sweep::add_axis(const std::string& key, const Json& values) {
  if (key.empty() || key.find_first_of("=\r\n") != std::string::npos) {
    throw InputError(fmt::format("{} is not a scenario key; write it as cluster.nodes", compact_json(key)));
  }
  if (!values.is_array() || values.empty()) {
    throw InputError(fmt::format("{}: {}: list at least one value to sweep over", key, compact_json(values)));
  }
  if (values.size() > kMostSweepPoints / size_) {
    throw InputError(fmt::format("{}: with its {} values the grid has more than the limit of {} points; split it", key,
                                 values.size(), kMostSweepPoints));
  }
  size_ *= values.size();
  for (Axis& slower : axes_) slower.stride *= values.size();
  Axis& axis = axes_.emplace_back(Axis{.key = key});
  std::set<uint64_t> seen;
  for (const Json& value : values) {
    axis.value_hashes.push_back(hash_of_text(compact_json(value), hash_of_input(value)));
    if (!seen.insert(axis.value_hashes.back()).second) {
      throw InputError(fmt::format("{}: {} is listed twice; keep one", key, compact_json(value)));
    }
  }
  columns_.push_back(key);
}

Json Sweep::settings(size_t point) const {
  Json settings = Json::object();
  for (const Axis& axis : axes_) settings[axis.key] = (*grid_)[axis.key][axis.index_at(point)];
  return settings;
}

uint64_t Sweep::fingerprint(size_t point) const {
  uint64_t hash = common_hash_;
  for (const Axis& axis : axes_) hash = hash_of(hash, axis.value_hashes[axis.index_at(point)]);
  return hash;
}

Json Sweep::task(size_t point) const {
  return {{"scenario", *scenario_},
          {"settings", settings(point)},
          {"workload", workload_},
          {"extra_columns", extra_columns_},
          {"fingerprint", fingerprint(point)}};
}

Json run_sweep_task(const Json& task) {
  try {
    return rows_of_result(task, simulate_task(task));
  } catch (const InputError& error) {
    return failed_rows(task, error.what(), SweepRowId::Outcome::kError);
  } catch (const SimulationError& error) {
    return failed_rows(task, error.what(), SweepRowId::Outcome::kError);
  } catch (const std::exception& error) {
    return lost_sweep_task(task, error.what());
  }
}

Json lost_sweep_task(const Json& task, const std::string& reason) {
  return failed_rows(task, reason, SweepRowId::Outcome::kLost);
}

std::string SweepRowId::text() const {
  const std::string failure = outcome == Outcome::kError ? "error" : "lost";
  return fmt::format("{:016x}-{}", fingerprint, outcome == Outcome::kDone ? fmt::format("{}/{}", row, rows) : failure);
}

std::optional<SweepRowId> SweepRowId::parse(const std::string& text) {
  SweepRowId id;
  char* rest = nullptr;
  id.fingerprint = std::strtoull(text.c_str(), &rest, 16);
  if (text.ends_with("-error")) {
    id.outcome = Outcome::kError;
  } else if (text.ends_with("-lost")) {
    id.outcome = Outcome::kLost;
  } else if (*rest == '-') {
    id.row = std::strtoull(rest + 1, &rest, 10);
    if (*rest == '/') id.rows = std::strtoull(rest + 1, nullptr, 10);
  }
  return id.text() == text ? std::optional(id) : std::nullopt;
}

}  // namespace gradwire
