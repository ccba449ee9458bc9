#include "validate/cases.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "scenario/cluster_reader.h"
#include "scenario/embedded.h"
#include "scenario/files.h"
#include "scenario/simulate.h"
#include "sim/error.h"

namespace gradwire {
namespace {

constexpr const char* kCaseForm = R"(: write each case as {"scenario": ..., "measured": ...})";

const Names& case_grades() {
  static const Names kGrades{"core", "rough", "faulty"};
  return kGrades;
}

void read_collective_times(Fields& scenario, Fields& measured, Case& read) {
  Fields& sizes = scenario.object("collective").list("sizes");
  for (const std::string& index : sizes.keys()) read.sizes.push_back(sizes.bytes(index, {0, 0x1p62}).real());
  Fields& times = measured.list("time_us");
  for (const std::string& index : times.keys()) read.times.push_back(times.number(index, {1e-6, 1e12}) * 1e-6);
  if (read.sizes.empty() || read.times.size() != read.sizes.size())
    measured.fail("time_us", "list one time for each of scenario.collective.sizes");
}

void read_training_figures(Fields& measured, Case& read) {
  for (const std::string& key : measured.has("step_s") ? Names() : measured.keys()) {
    if (key.starts_with("step") || key.starts_with("time")) measured.fail(key, "give a step's seconds as step_s");
  }
  if (measured.has("step_s")) read.times.push_back(measured.number("step_s", {1e-9, 1e9}));
  if (measured.has("fits")) read.fits = measured.boolean("fits");
  if (measured.has("peak_memory_gib"))
    read.peak_memory_bytes = measured.number("peak_memory_gib", {1e-6, 1e6}) * 0x1p30;
  if (read.times.empty() && !read.fits && !read.peak_memory_bytes)
    measured.fail("step_s", "give step_s, fits or peak_memory_gib");
}

// Other keys are the author's notes.
Case read_case(Fields& fields, const std::string& place, const std::string& kind) {
  Case read{.id = fields.text("id", place), .source = fields.text("source_group", "all")};
  Fields& scenario = fields.object("scenario");
  if (scenario.has("collective")) {
    read_collective_times(scenario, fields.object("measured"), read);
  } else if (scenario.has("training")) {
    read_training_figures(fields.object("measured"), read);
  } else {
    fields.fail("scenario", R"(give a scenario with "collective" or "training")");
  }
  read.kind = !kind.empty() ? kind : read.is_training() ? "training" : "collectives";
  read.scenario = std::make_shared<Json>(fields.raw("scenario"));
  return read;
}

// Empty unless the text is one document: a case, or a list of them.
std::optional<std::string> document_as_lines(std::string_view text, const std::string& origin) {
  if (!Json::accept(text, true)) return std::nullopt;
  const Json document = parse_json(text, origin);
  std::string lines;
  for (const Json& one : document.is_array() ? document : Json::array({document})) lines += one.dump() + '\n';
  return lines;
}

bool wants_kind(const CaseFilter& filter, const std::string& kind) {
  return filter.kinds.empty() || std::ranges::count(filter.kinds, kind) > 0;
}

}  // namespace

size_t band_of(double bytes) {
  return std::ranges::count_if(kSizeBands, [&](const SizeBand& band) { return band.below <= bytes; });
}

const Names& case_kinds() {
  static const Names kKinds{"collectives", "sockets", "training"};
  return kKinds;
}

CaseFilter read_case_filter(Fields& request) {
  CaseFilter filter{.file = request.text("file", ""),
                    .grade = case_grades()[request.choice<size_t>("grade", case_grades(), 0)],
                    .match = request.text("match", "")};
  Fields& kinds = request.list("kind");
  for (const std::string& index : kinds.keys())
    filter.kinds.push_back(case_kinds()[kinds.choice<size_t>(index, case_kinds())]);
  return filter;
}

std::vector<Case> parse_cases(std::string_view text, const std::string& origin, const std::string& kind,
                              const CaseFilter& filter) {
  const std::optional<std::string> lines = document_as_lines(text, origin);
  if (lines) text = *lines;
  std::vector<Case> cases;
  Json common = Json::object();
  for (int number = 1; !text.empty(); ++number) {
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(text.size(), line.size() + 1));
    const std::string_view start = line.substr(std::min(line.size(), line.find_first_not_of(" \t\r")));
    if (start.empty() || start.starts_with('#') || start.starts_with("//")) continue;
    const std::string place = fmt::format("{}:{}", origin, number);
    const Json written = parse_json(line, place);
    if (!written.is_object()) throw InputError(place + kCaseForm);
    if (written.contains("common")) {
      if (written.contains("scenario")) throw InputError(place + ": put \"common\" on a line of its own");
      common = written["common"];
      continue;
    }
    Json whole = common;
    merge_into(whole, written);
    if (!filter.match.empty() && whole.dump().find(filter.match) == std::string::npos) continue;
    try {
      Fields fields(whole, "");
      if (case_grades()[fields.choice<size_t>("grade", case_grades(), 0)] != filter.grade) continue;
      Case read = read_case(fields, place, kind);
      if (wants_kind(filter, read.kind)) cases.push_back(std::move(read));
    } catch (const InputError& error) {
      throw InputError(place + ": " + error.what());
    }
  }
  return cases;
}

std::vector<Case> load_cases(const CaseFilter& filter) {
  std::vector<Case> cases;
  if (!filter.file.empty()) {
    const std::string text = to_utf8(read_file(filter.file));
    if (text.find('{') == std::string::npos) throw InputError(filter.file + ": it holds no case" + kCaseForm);
    cases = parse_cases(text, filter.file, "", filter);
  }
  for (const std::string& kind : case_kinds()) {
    if (!filter.file.empty() || !wants_kind(filter, kind)) continue;
    const std::string path = "validate/reference/" + kind + ".jsonl";
    const auto file = std::ranges::find(embedded_files(), path, &EmbeddedFile::path);
    std::ranges::move(parse_cases(file->text, path, kind, filter), std::back_inserter(cases));
  }
  if (cases.empty()) {
    throw InputError(fmt::format("{}no {} case matches; try another kind, grade or match",
                                 filter.file.empty() ? "" : filter.file + ": ", filter.grade));
  }
  return cases;
}

Case with_sizes(const Case& whole, const std::vector<size_t>& indexes) {
  Case part = whole;
  part.sizes.clear();
  part.times.clear();
  for (const size_t index : indexes) {
    part.sizes.push_back(whole.sizes[index]);
    part.times.push_back(whole.times[index]);
  }
  return part;
}

std::vector<size_t> spread_indexes(size_t count, size_t most) {
  std::vector<size_t> indexes(std::min(count, most));
  for (size_t i = 0; i < indexes.size(); ++i) indexes[i] = (2 * i + 1) * count / (2 * indexes.size());
  return indexes;
}

Case thinned(const Case& whole, size_t per_band) {
  if (!whole.is_collective()) return whole;
  std::array<std::vector<size_t>, kSizeBands.size()> bands;
  for (size_t i = 0; i < whole.sizes.size(); ++i) bands.at(band_of(whole.sizes[i])).push_back(i);
  std::vector<size_t> kept;
  for (const std::vector<size_t>& band : bands) {
    for (const size_t index : spread_indexes(band.size(), per_band)) kept.push_back(band[index]);
  }
  return with_sizes(whole, kept);
}

Prediction predict(const Case& measured, const Json& changes) {
  Json scenario = *measured.scenario;
  scenario["cluster"] = cluster_object(scenario["cluster"]);
  if (!changes.is_null()) merge_into(scenario, changes);
  if (measured.model) return measured.model(measured, scenario);
  if (!measured.is_training())
    scenario["collective"]["sizes"] = std::vector<int64_t>(measured.sizes.begin(), measured.sizes.end());
  const Json result = simulate(scenario, {.network_cost = false});

  Prediction prediction;
  for (const auto& item : result["constants"].items()) prediction.constants.push_back(item.key());
  if (measured.is_training()) {
    const Json& training = result["training"];
    prediction.times.push_back(training["step_s"]);
    prediction.fits = training["fits"];
    prediction.peak_memory_bytes = training["peak_memory_bytes"];
    if (training.contains("step_range_s"))
      prediction.step_range = Range{training["step_range_s"][0], training["step_range_s"][1]};
    return prediction;
  }
  const Json& cluster = result["scenario"]["cluster"];
  prediction.nodes = cluster.value("nodes", result["collective"]["nodes"].get<int>());
  for (const Json& point : result["collective"]["points"]) {
    prediction.times.push_back(point["time_us"].get<double>() * 1e-6);
    prediction.methods.push_back(point["algorithm"].get<std::string>() + " " + point["protocol"].get<std::string>());
  }
  return prediction;
}

std::vector<Prediction> predict_all(const std::vector<Case>& cases, const std::function<Json(const Case&)>& changes,
                                    const Workers& workers) {
  std::vector<Prediction> predictions(cases.size());
  parallel_for(
      cases.size(),
      [&](size_t i) {
        try {
          predictions[i] = predict(cases[i], changes ? changes(cases[i]) : Json());
        } catch (const std::exception& error) {
          predictions[i].failure = error.what();
        }
      },
      workers);
  return predictions;
}

}  // namespace gradwire
