#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "io/import/cases.h"
#include "models/nccl/choice.h"
#include "scenario/scenario.h"
#include "scenario/validated_errors.h"
#include "studies/parallel.h"

namespace gradwire {

// What the simulator says of a measured case.
struct Prediction {
  std::vector<double> times;          // Seconds, in the order of the case's own.
  std::vector<nccl::Method> methods;  // For each size.
  std::vector<size_t> error_bands;    // Likewise.
  int nodes = 0;
  bool fits = true;
  double peak_memory_bytes = 0;
  std::vector<Range> ranges;     // Their 80% intervals; kernels have none.
  std::optional<Regime> regime;  // For a collective, at its largest size.
  RunProfile profile;            // Of a training step, as are the features.
  std::vector<std::string> features;
  std::set<std::string> constants;     // Those that the simulation read.
  std::optional<std::string> failure;  // If it did not run, why.
};

using ConstantValues = std::map<std::string, double>;

// These go into the written scenario, because the reader derives some defaults from constants.
Case with_constants(Case measured, const ConstantValues& constants);
std::vector<Case> with_constants(std::vector<Case> cases, const ConstantValues& constants);

// Reads the scenario of a collective or a training step, with the case's sizes.
Scenario scenario_of(const Case& measured);

// Each throws as read_scenario and simulate do.
Prediction predict(const Scenario& scenario, Memo* memo = nullptr);
Prediction predict(const Case& measured, Memo* memo = nullptr);
// The same on every core, with each error noted as a failure.
std::vector<Prediction> predict_all(const std::vector<Case>& cases, const Workers& workers);

std::set<std::string> constants_read_by(const std::vector<Prediction>& predictions);

}  // namespace gradwire
