#pragma once

#include <optional>
#include <vector>

#include "validate/cases.h"
#include "validate/score.h"

namespace gradwire {

struct ErrorLimit {
  std::optional<CaseKind> kind;  // Empty for any.
  Metric metric = Metric::kLarge;
  double percent = 0;
};

struct ValidationRequest {
  CaseSelection selection;
  size_t worst = 5;  // How many of the worst cases to list.
  std::vector<ErrorLimit> limits;
  bool lists_points = false;
};

// The keys, all optional: those of read_case_selection; `worst`; `max`, which maps "large" or "sockets.large" to a
// limit in percent; and `points`. Throws InputError.
ValidationRequest read_validation_request(const Json& written);

// The simulator's errors on measured cases.
struct Validation {
  struct Point {
    std::string id;
    double measured_s = 0;
    double predicted_s = 0;
    std::optional<double> bytes;
  };
  struct Kind {
    CaseKind kind = CaseKind::kCollectives;
    Scores scores;
    std::optional<std::vector<Point>> points;  // If they were asked for.
  };
  struct BrokenLimit {
    ErrorLimit limit;
    CaseKind kind = CaseKind::kCollectives;
    // Empty if no case measures it, which breaks the limit too: otherwise a gate could pass by testing nothing.
    std::optional<double> error;
  };

  Grade grade = Grade::kCore;
  std::vector<Kind> kinds;
  std::vector<BrokenLimit> broken_limits;
  Warnings warnings;

  // Whether every case ran, and no limit is broken.
  bool passed() const;
};

Validation validate(const ValidationRequest& request, const Workers& workers = {});

}  // namespace gradwire
