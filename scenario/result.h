#pragma once

#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "models/bottleneck.h"
#include "models/engine/packet_call.h"
#include "scenario/budget.h"
#include "scenario/links.h"
#include "scenario/scenario.h"
#include "scenario/search_counts.h"
#include "scenario/timeline.h"
#include "scenario/validated_errors.h"
#include "workloads/training/breakdown.h"
#include "workloads/training/memory.h"

namespace gradwire {

struct CollectivePoint {
  // A method that NCCL may use.
  struct Alternative {
    nccl::Choice choice;
    double tuner_estimate_us = 0;
    Duration time;
  };

  Bytes size;
  int64_t count = 0;  // Elements, as nccl-tests counts them.
  Duration time;
  Range time_range_us;  // An 80% prediction interval, from errors in this regime.
  Regime regime = Regime::kNvlink;
  size_t error_band = 0;  // Which of the regime's intervals that is.
  double algbw_gbps = 0;  // GB/s, as is the next.
  double busbw_gbps = 0;
  nccl::Choice choice;
  Bottleneck bottleneck;
  double fabric_bytes = 0;
  bool from_closed_form = false;
  std::vector<Alternative> alternatives;  // If they were asked for; NCCL's own choice is the first.
};

struct CollectiveResult {
  Op op = Op::kAllReduce;
  std::string datatype;
  int ranks = 0;
  int nodes = 0;  // As NCCL counts them: an NVLink domain is one.
  std::vector<CollectivePoint> points;

  const CollectivePoint& largest() const { return *std::ranges::max_element(points, {}, &CollectivePoint::size); }
};

// How much of a job had to be played.
struct Folding {
  size_t ranks = 0;
  int simulated_ranks = 0;
  bool skipped_periods = false;
  bool lockstep = false;
};

struct TrainingResult {
  // What an infinitely fast network would save.
  struct Saving {
    double step_s = 0;
    RunTotals totals;
  };
  // The same run with unlike GPUs given like shares.
  struct EvenSplit {
    double step_s = 0;
    bool fits = false;
  };

  double step_s = 0;
  Range step_range_s;  // An 80% prediction interval.
  // What that rests on.
  RunProfile profile;
  std::vector<std::string> features;
  std::optional<MeasuredStep> nearest;
  double tokens_per_s = 0;
  double tflops_per_gpu = 0;
  double mfu = 0;
  double peak_tflops_per_gpu = 0;  // What `mfu` is a share of.
  Memory memory;
  RunTotals totals;
  std::optional<HourlyPrices> prices;
  std::optional<Budget> budget;
  std::optional<SearchCounts> search;  // Set by whoever chose the layout.

  std::vector<int> layers_per_stage;
  std::vector<int> layers_per_chunk;
  std::vector<int64_t> batch_per_replica;  // Only where they differ.

  std::vector<TimeShare> breakdown;
  ComputeSplit compute;
  TimeShare::Cause bottleneck = TimeShare::Cause::kCompute;
  std::optional<LinkLoad> busiest_link;
  double fabric_bytes = 0;
  std::optional<Saving> communication;
  // The step if transfers between nodes were at each end of their own 80% interval, where that was asked for.
  std::optional<Range> step_by_network_error_s;
  std::optional<EvenSplit> even_split;
  Folding folding;
  std::optional<Timeline> timeline;
};

// Times and counts are for one step, but for the spans, which cover the whole trace.
struct TraceResult {
  // The first rank's calls of one operation on groups of one size. A time runs from when all ranks have arrived.
  struct Calls {
    Op op = Op::kAllReduce;
    size_t ranks = 0;
    double calls = 0;
    double bytes = 0;
    double time_s = 0;
    std::optional<double> recorded_s;
  };
  struct Share {
    std::string name;
    double time_s = 0;
  };

  double step_s = 0;
  double span_s = 0;
  std::optional<double> recorded_step_s;
  std::optional<double> recorded_span_s;
  std::optional<double> free_network_step_s;
  std::vector<Share> breakdown;
  std::vector<Calls> collectives;
  std::optional<LinkLoad> busiest_link;
  double fabric_bytes = 0;
  Folding folding;
  std::optional<Timeline> timeline;
};

struct TenantResult {
  std::variant<CollectiveResult, TrainingResult> alone;
  std::optional<std::vector<LinkLoad>> links;  // Of a collective alone, if they were asked for.
  Duration time_alone;
  Duration time_shared;

  double slowdown() const { return time_alone > Duration() ? time_shared / time_alone : 1.0; }
};

// What a simulation found.
struct Result {
  Scenario scenario;                       // Its constants note which of them were read.
  std::shared_ptr<const Cluster> cluster;  // Names the links.
  // Of the kind of the scenario's workload; tenants are in its order.
  std::variant<CollectiveResult, TrainingResult, TraceResult, std::vector<TenantResult>> outcome;
  std::optional<std::vector<LinkLoad>> links;  // If they were asked for; for a collective, at its last size.
  std::optional<std::vector<PacketCall>> packet_calls;
  Warnings warnings;

  // Each needs an outcome of its kind.
  const CollectiveResult& collective() const { return std::get<CollectiveResult>(outcome); }
  const TrainingResult& training() const { return std::get<TrainingResult>(outcome); }
  const TraceResult& trace() const { return std::get<TraceResult>(outcome); }
  const std::vector<TenantResult>& tenants() const { return std::get<std::vector<TenantResult>>(outcome); }
  template <class Kind>
  bool has() const {
    return std::holds_alternative<Kind>(outcome);
  }

  // Null if there is none.
  const Timeline* timeline() const;
};

// A run in the units that buyers compare. Failures count as they do in its totals.
struct UnitFigures {
  double tokens_per_s_per_gpu = 0;
  std::optional<double> gpu_hours;
  std::optional<double> usd_per_gpu_hour;
  std::optional<double> usd_per_billion_tokens;
};
UnitFigures unit_figures(const TrainingWorkload& workload, const TrainingResult& training);

// Each part of a GPU's memory, by name.
std::vector<std::pair<const char*, double>> parts_of(const Memory& memory);

// The resource behind the largest part of a step, in words.
std::string describe_bottleneck(const TrainingResult& training, const Cluster& cluster);
// Whether that is a link.
bool is_transfer(TimeShare::Cause cause);

}  // namespace gradwire
