#pragma once

#include <optional>
#include <vector>

#include "studies/diagnosis/causes.h"
#include "studies/diagnosis/suspects.h"
#include "studies/diagnosis/verdict.h"

namespace gradwire {

struct DiagnosisRequest {
  Evidence evidence;                // Only runs of collectives.
  std::optional<double> tolerance;  // The share by which large sizes may be slower than expected.
};

// The keys are those of read_evidence, and `tolerance` in percent. It reads the logs, and throws InputError.
DiagnosisRequest read_diagnosis_request(const Json& written);

// Whether a cluster does what it should, and if not, why.
struct Diagnosis {
  bool is_healthy = false;
  bool is_conclusive = false;
  std::vector<Verdict> verdicts;  // One for each run.
  std::vector<Suspect> suspects;
  std::optional<Case> explained;  // The worst run, if any is slow.
  Names explained_with;           // The other runs on its hosts, which the same fault must explain.
  CauseRanking ranking;
  Warnings warnings;
};

Diagnosis diagnose(const DiagnosisRequest& request, const Workers& workers = {});

}  // namespace gradwire
