#pragma once

#include <optional>
#include <vector>

#include "scenario/context.h"
#include "scenario/fields.h"
#include "workloads/training/failures.h"
#include "workloads/training/run.h"

namespace gradwire {

// What a whole run takes beyond its steps: its length, its failures and its hardware's price.
class RunCosts {
 public:
  // Reads `tokens`, `failures`, `pricing`, `reserved` and `owned`. Only nodes that hold one of `gpus` are paid for.
  RunCosts(Fields& training, const TrainingRun& run, const std::vector<GpuId>& gpus, const Context& context);

  // Empty without `tokens`, and the second also without a price. Failures are included.
  std::optional<double> days(double step_seconds) const;
  std::optional<double> dollars(double step_seconds) const;

  // Adds `days`, `cost_usd`, `failures` and `pricing`, as far as they are known.
  void report(double step_seconds, Json& result) const;

 private:
  struct HourlyCost {
    std::string name;
    double dollars = 0;
  };

  void read_failures(Fields& fields, const TrainingRun& run);
  void read_owned(Fields& fields, const Cluster& cluster);
  void read_prices(Fields& training, const Context& context);

  std::vector<int> nodes_;
  std::optional<double> steps_;
  std::optional<Failures> failures_;
  double checkpoint_interval_ = 0;
  std::vector<HourlyCost> ways_to_pay_;
  std::vector<HourlyCost> owned_parts_;
  std::optional<HourlyCost> chosen_;
};

}  // namespace gradwire
