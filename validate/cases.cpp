#include "validate/cases.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "io/embedded.h"
#include "io/import/log_files.h"
#include "io/names.h"
#include "sim/error.h"

namespace gradwire {
namespace {

constexpr std::array kReferenceKinds{CaseKind::kCollectives, CaseKind::kSockets, CaseKind::kKernels,
                                     CaseKind::kTraining, CaseKind::kPytorch};
constexpr std::string_view kOwnKernelsPath = "validate/measurements/h100-kernels.json";

// The probe's timings of one H100.
std::vector<Case> own_kernel_cases(const CaseFilter& filter) {
  const std::string source = "h100-probe";
  if (filter.grade != Grade::kCore || source.find(filter.match) == std::string::npos) return {};
  std::vector<Case> cases = parse_log_file(std::string(built_in_text(kOwnKernelsPath)), source).cases;
  for (Case& one : cases) {
    one.source = source;
    one.scenario = std::make_shared<Json>(Json{{"cluster", {{"node", {{"gpu", "h100-sxm"}}}}}});
  }
  return cases;
}

InputError no_case_matches(const CaseFilter& filter) {
  return InputError(fmt::format("no {} case matches; try another kind, grade or match", spelling(filter.grade)));
}

}  // namespace

CaseSelection read_case_selection(Fields& request) {
  CaseSelection selection{
      .file = request.text("file", ""),
      .filter = {.grade = read_choice<Grade>(request, "grade", Grade::kCore), .match = request.text("match", "")}};
  Fields& kinds = request.list("kind");
  for (const std::string& index : kinds.keys()) selection.filter.kinds.push_back(read_choice<CaseKind>(kinds, index));
  return selection;
}

std::vector<Case> load_cases(const CaseFilter& filter) {
  std::vector<Case> cases;
  for (const CaseKind kind : kReferenceKinds) {
    if (!filter.wants(kind)) continue;
    const std::string path = "validate/reference/" + spelling(kind) + ".jsonl";
    std::ranges::move(parse_cases(built_in_text(path), path, filter, kind), std::back_inserter(cases));
    if (kind == CaseKind::kKernels) std::ranges::move(own_kernel_cases(filter), std::back_inserter(cases));
  }
  if (cases.empty()) throw no_case_matches(filter);
  return cases;
}

std::vector<Case> selected_cases(const CaseSelection& selection) {
  if (selection.file.empty()) return load_cases(selection.filter);
  std::vector<Case> cases = read_cases(selection.file, selection.filter);
  if (cases.empty()) throw no_case_matches(selection.filter).within(selection.file);
  return cases;
}

std::vector<std::vector<Case>> by_kind(const std::vector<Case>& cases) {
  std::vector<std::vector<Case>> groups;
  for (const CaseKind kind : kReferenceKinds) {
    std::vector<Case> group;
    std::ranges::copy_if(cases, std::back_inserter(group), [&](const Case& one) { return one.kind == kind; });
    if (!group.empty()) groups.push_back(std::move(group));
  }
  return groups;
}

std::string_view built_in_text(std::string_view path) {
  const auto file = std::ranges::find(embedded_files(), path, &EmbeddedFile::path);
  return file == embedded_files().end() ? "{}" : file->text;
}

}  // namespace gradwire
