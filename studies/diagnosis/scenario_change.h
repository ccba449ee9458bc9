#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "studies/measurements/prediction.h"

namespace gradwire {

// A change from which the reader derives other things, such as the ports on a card and the size of a leaf from the
// number of NICs. The written scenario must be read again with it.
struct Reconfiguration {
  bool uses_sockets = false;
  std::optional<int> nics;
  std::optional<int> pcie_gen;
  std::vector<std::pair<std::string, std::string>> nccl_env;

  bool operator==(const Reconfiguration&) const = default;
};

// A change from which nothing else in a collective's scenario follows, so it is made on a copy. That is quick enough
// to search for a severity with.
struct Degradation {
  std::optional<uint64_t> ecmp_seed;  // Routes by ECMP, with the hashes of this seed.
  std::optional<double> oversubscription;
  std::vector<Fault> faults;  // Of NICs, NVLinks and PCIe links. Those that the cluster is known to have stay.
  ConstantValues constants;
};

// What a fault does to a scenario.
struct ScenarioChange {
  Reconfiguration reconfiguration;
  Degradation degradation;
};

// Throws InputError if the case's cluster cannot be so.
Scenario reconfigured(Case measured, const Reconfiguration& change);
Scenario degraded(const Scenario& scenario, const Degradation& change);

// The keys that make the change when they are merged into the scenario `written`.
Json keys_to_merge(const ScenarioChange& change, const Json& written);

}  // namespace gradwire
