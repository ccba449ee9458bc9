#pragma once

#include <string>
#include <vector>

#include "workloads/job.h"

namespace gradwire {

class Network;

struct RunOptions {
  bool free_network = false;  // Collectives take no time, though ranks still wait for each other.
  bool record_timeline = false;
};

struct StepSpan {
  int rank = 0;
  int step = 0;  // In that rank's program.
  Duration start;
  Duration end;
};

struct JobResult {
  Duration time;
  // The critical path by Job::parts. What it holds of a part beyond the busiest rank's own total was done by other
  // ranks while that one waited, as in a pipeline's bubble, and counts as `waiting`. Together they make up `time`.
  std::vector<Duration> parts;
  Duration waiting;
  Duration least_time;  // In lockstep: the critical path if none of its steps were hindered.
  Duration interlude;   // The whole of it. The other figures hold only this run's share.
  std::vector<Duration> rank_finish;
  std::vector<double> link_bytes;  // By resource of the cluster, headers included.
  int simulated_ranks = 0;         // The others are provably like one of these.
  bool skipped_periods = false;
  bool lockstep = false;           // Then some are only kept in step with one.
  std::vector<StepSpan> timeline;  // Of the simulated ranks, if asked for.
};

// Throws SimulationError, saying who waits for whom, if the job cannot finish.
JobResult run_job(const Job& job, Network& network, const RunOptions& options = {});

// The time of a job with so many periods, on the line through those of the same job with one and with two. Nothing
// checks that its pace has settled. Empty if the two make other calls.
std::optional<Duration> time_from_periods(const Job& once, const Job& twice, double periods, Network& network);

}  // namespace gradwire
