#pragma once

#include "scenario/context.h"
#include "workloads/job_runner.h"
#include "workloads/training/placement.h"

namespace gradwire {

// One step of a run on the context's nodes. The workload and the context must outlive it.
class PlacedTraining {
 public:
  PlacedTraining(const TrainingWorkload& training, const Context& context);

  const Job& job() const { return job_; }
  // From the run of job().
  TrainingResult result(const JobResult& step) const;

 private:
  Job job_of(const TrainingRun& run, const Placement& placement) const;
  void add_throughput(TrainingResult& result) const;
  void add_layout(TrainingResult& result) const;
  void add_breakdown(const JobResult& step, TrainingResult& result) const;
  TrainingResult::EvenSplit even_split() const;
  double step_with_ordinary_software(double step_s) const;
  Range step_by_network_error(double step_s) const;

  const TrainingWorkload& training_;
  const TrainingRun& run_;
  const Context& context_;
  Placement placement_;
  Job job_;
};

TrainingResult simulate_workload(const TrainingWorkload& training, const Context& context);

// From steps with one and two rounds of micro-batches, where a round fills the pipeline. Empty if the step has few.
std::optional<double> step_seconds_from_rounds(const TrainingRun& run, const Context& context);

}  // namespace gradwire
