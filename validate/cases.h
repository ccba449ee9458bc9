#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "io/import/cases.h"

namespace gradwire {

struct CaseSelection {
  std::string file;  // Empty for the reference cases, which are built in.
  CaseFilter filter;

  // Whether it takes every core reference case of its kinds, as the stored left-out errors do.
  bool is_whole() const { return file.empty() && filter.match.empty() && filter.grade == Grade::kCore; }
};

// Reads the keys `file`, `kind`, `grade` and `match`.
CaseSelection read_case_selection(Fields& request);

// Each throws InputError if no case is left. The first takes reference cases.
std::vector<Case> load_cases(const CaseFilter& filter);
std::vector<Case> selected_cases(const CaseSelection& selection);

// The cases of each kind in turn, without the kinds that have none.
std::vector<std::vector<Case>> by_kind(const std::vector<Case>& cases);

// The text of a file that is built in, or "{}".
std::string_view built_in_text(std::string_view path);

}  // namespace gradwire
