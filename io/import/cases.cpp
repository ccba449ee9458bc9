#include "io/import/cases.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "io/files.h"
#include "io/import/kernel_times.h"
#include "io/names.h"
#include "sim/error.h"

namespace gradwire {
namespace {

constexpr const char* kCaseForm = R"(: write each case as {"scenario": ..., "measured": ...})";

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
Case read_case(Fields& fields, const std::string& origin, const std::string& place, std::optional<CaseKind> kind) {
  Case read{.id = fields.text("id", place), .source = fields.text("source_group", "all")};
  read.gpu_name = fields.text("gpu_name", "");
  Fields& scenario = fields.object("scenario");
  if (scenario.has("collective")) {
    read_collective_times(scenario, fields.object("measured"), read);
  } else if (scenario.has("training")) {
    read_training_figures(fields.object("measured"), read);
  } else {
    fields.fail("scenario", R"(give a scenario with "collective" or "training")");
  }
  read.kind = kind.value_or(read.is_training() ? CaseKind::kTraining : CaseKind::kCollectives);
  const auto written = std::make_shared<Json>(fields.raw("scenario"));
  look_beside(*written, origin);
  read.scenario = written;
  return read;
}

void add_case(Fields& fields, const std::string& origin, const std::string& place, const CaseFilter& filter,
              std::optional<CaseKind> kind, std::vector<Case>& cases) {
  if (fields.has("gpu") && fields.has("time_us")) {
    if (filter.wants(CaseKind::kKernels)) add_kernel_time(fields, cases);
    return;
  }
  Case read = read_case(fields, origin, place, kind);
  if (filter.wants(read.kind)) cases.push_back(std::move(read));
}

// Empty unless the text is one document: a case, or a list of them.
std::optional<std::string> document_as_lines(std::string_view text, const std::string& origin) {
  if (!Json::accept(text, true)) return std::nullopt;
  const Json document = parse_json(text, origin);
  std::string lines;
  for (const Json& one : document.is_array() ? document : Json::array({document})) lines += one.dump() + '\n';
  return lines;
}

}  // namespace

Names names_of(CaseKind /*unused*/) { return {"collectives", "sockets", "training", "pytorch", "kernels"}; }
Names names_of(Grade /*unused*/) { return {"core", "rough", "faulty"}; }

bool CaseFilter::wants(CaseKind kind) const { return kinds.empty() || std::ranges::count(kinds, kind) > 0; }

std::vector<Case> parse_cases(std::string_view text, const std::string& origin, const CaseFilter& filter,
                              std::optional<CaseKind> kind) {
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
      if (read_choice<Grade>(fields, "grade", Grade::kCore) != filter.grade) continue;
      add_case(fields, origin, place, filter, kind, cases);
    } catch (const InputError& error) {
      throw error.within(place);
    }
  }
  return cases;
}

std::vector<Case> read_cases(const std::string& path, const CaseFilter& filter) {
  const std::string text = to_utf8(read_file(path));
  if (text.find('{') == std::string::npos) throw InputError(path + ": it holds no case" + kCaseForm);
  return parse_cases(text, path, filter);
}

}  // namespace gradwire
