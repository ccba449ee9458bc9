#pragma once

#include "validate/cases.h"

namespace gradwire {

// What `gradwire validate` prints. The request's keys, all optional: `file`, `kind`, `grade` and `match` choose the
// cases; `worst` says how many of the worst to list; `max` maps "large" or "sockets.large" to a limit in percent;
// `points` lists each measured time beside its prediction.
Json validate(const Json& request, const Workers& workers = {});

// Errors in percent, by metric: "overall", and for each of "sources". Also "failures", and the "worst" cases.
Json score_cases(const std::vector<Case>& cases, const std::vector<Prediction>& predictions, size_t worst);

// The cases of each kind, in the order of case_kinds(), without the kinds that have none.
std::vector<std::vector<Case>> by_kind(const std::vector<Case>& cases);

double median_of(std::vector<double> values);

// The text of a file that is built in, or "{}".
std::string_view built_in_text(std::string_view path);
inline constexpr std::string_view kLeftOutPath = "validate/data/left_out.json";

}  // namespace gradwire
