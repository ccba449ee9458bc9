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
    int sources = 0;  // Those whose predictions it moves.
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

// Fits the network's constants, then the kernels', then training's, each on top of those before, so that steps cannot
// bend the others to hide a mistake of their own. A fit that has all of its reference cases starts from the constants'
// priors, and renews the left-out errors and intervals. Any other starts from their present values. It writes nothing.
Refit refit(const RefitRequest& request, const Workers& workers = {});

// A file of constants with one value replaced and every other byte kept. Unchanged if it lacks the constant.
std::string with_constant_value(std::string text, const std::string& name, double value);

}  // namespace gradwire
