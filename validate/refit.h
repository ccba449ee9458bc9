#pragma once

#include <string>
#include <vector>

#include "validate/cases.h"
#include "validate/score.h"

namespace gradwire {

struct RefitRequest {
  CaseSelection selection;
  size_t cases_per_source = 32;  // The most that the fit takes.
  Names name_starts;             // Of the constants to fit; empty for all.
};

// The keys, all optional: those of read_case_selection, `sample` and `constants`. Throws InputError.
RefitRequest read_refit_request(const Json& written);

// The built-in constants, fitted again.
struct Refit {
  struct FittedConstant {
    std::string name;
    std::string unit;
    double before = 0;
    double after = 0;
    double deviation_ratio = 0;  // The posterior's standard deviation over the prior's, to two decimals.
    bool is_at_bound = false;
  };
  struct Kind {
    CaseKind kind = CaseKind::kCollectives;
    std::vector<FittedConstant> constants;
    PercentErrors before;
    Scores after;
  };
  struct File {
    std::string path;  // From the repository's root.
    std::string text;
  };

  std::vector<Kind> kinds;
  std::vector<File> files;  // The data files that change.
  Warnings warnings;
};

// It writes nothing.
Refit refit(const RefitRequest& request, const Workers& workers = {});

// A file of constants with one value replaced and every other byte kept. Unchanged if it lacks the constant.
std::string with_constant_value(std::string text, const std::string& name, double value);

// The factors on a predicted step between which 80% of the measured ones lie, with each source counting alike.
Range step_interval(const std::vector<Case>& cases, const std::vector<Prediction>& predictions);

}  // namespace gradwire
