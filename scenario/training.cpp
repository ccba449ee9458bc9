#include "scenario/training.h"

#include <fmt/core.h>

#include <algorithm>

#include "scenario/intervals.h"
#include "sim/error.h"
#include "workloads/scaled_transfers.h"
#include "workloads/training/caveats.h"
#include "workloads/training/step.h"

namespace gradwire {
namespace {

Placement checked_placement(const TrainingRun& run, const Context& context) {
  std::vector<GpuId> gpus = gpus_on(context.cluster, context.nodes, kMostGpus, run.gpus);
  precondition(std::ssize(gpus) == run.gpus && !layout_refusal(run), "a run's GPUs and layout have been checked");
  return place(run, context.cluster, std::move(gpus), context.constants());
}

std::vector<int> nodes_holding(const std::vector<GpuId>& gpus, const Cluster& cluster) {
  std::vector<int> nodes;
  std::vector<bool> is_listed(cluster.node_count());
  for (const GpuId gpu : gpus) {
    if (!is_listed[cluster.node_of(gpu)]) nodes.push_back(cluster.node_of(gpu));
    is_listed[cluster.node_of(gpu)] = true;
  }
  return nodes;
}

void warn_of_batch(const TrainingWorkload& training, Warnings& warnings) {
  const TrainingRun& run = training.run;
  if (!training.batch_is_published || training.given.contains(LayoutKey::kGlobalBatch)) return;
  if (run.global_batch == training.usual_batch) return;
  warnings.push_back(
      {Warning::Code::kAdjusted,
       fmt::format("training.global_batch: the published {} does not divide among {} replicas, so {} is used",
                   training.usual_batch, run.dp(), run.global_batch)});
}

void warn_of_synchronisation(const TrainingRun& run, const JobResult& step, Warnings& warnings) {
  if (run.sync_every == 1) return;
  if (run.sites() == 1) {
    warnings.push_back({Warning::Code::kNoEffect, "training.sync_every has no effect on one site; see cluster.sites"});
    return;
  }
  warnings.push_back(
      {Warning::Code::kApproximated,
       fmt::format("the step is a mean over {} steps and one synchronisation of {}. Training sites apart "
                   "changes the optimisation, which is not modelled: the same loss may take more tokens",
                   run.sync_every, to_string(step.interlude))});
}

void warn_of_memory(const Memory& memory, Warnings& warnings) {
  if (memory.fits()) return;
  const auto shown = [](double bytes) { return to_string(Bytes(checked_round(bytes))); };
  const bool is_activations = memory.activations > memory.weights + memory.gradients + memory.optimizer;
  warnings.push_back(
      {Warning::Code::kDoesNotFit,
       fmt::format("the layout does not fit: it needs {} on a GPU with {}, which is {} too much; {}",
                   shown(memory.total()), shown(memory.capacity), shown(memory.total() - memory.capacity),
                   is_activations ? "try a smaller micro_batch, more recompute or a higher tp"
                                  : "try more GPUs, more sharding, or a higher tp or pp")});
}

}  // namespace

PlacedTraining::PlacedTraining(const TrainingWorkload& training, const Context& context)
    : training_(training),
      run_(training.run),
      context_(context),
      placement_(checked_placement(run_, context)),
      job_(job_of(run_, placement_)) {}

Job PlacedTraining::job_of(const TrainingRun& run, const Placement& placement) const {
  return training_step(run, placement, context_.constants(), context_.scenario.network.seed);
}

TrainingResult PlacedTraining::result(const JobResult& step) const {
  append(context_.warnings, training_.warnings);
  warn_of_batch(training_, context_.warnings);
  append(context_.warnings, caveats(run_, placement_, context_.cluster));
  warn_of_synchronisation(run_, step, context_.warnings);
  warn_of_memory(placement_.memory, context_.warnings);

  TrainingResult result;
  result.step_s = in_seconds(step.time);
  result.memory = placement_.memory;
  result.folding = {job_.ranks.size(), step.simulated_ranks, step.skipped_periods, step.lockstep};
  add_throughput(result);
  add_layout(result);
  add_breakdown(step, result);
  add_interval(training_, placement_, context_, result);

  const RunTerms& terms = training_.terms;
  const double steps = terms.tokens.value_or(0) / run_.seq_len / run_.global_batch;
  const std::vector<int> nodes = nodes_holding(placement_.gpus, context_.cluster);
  result.prices = hourly_prices(terms, context_.cluster, nodes);
  result.totals = run_totals(terms, steps, result.step_s, result.prices);
  if (context_.outputs.network_cost) {
    const JobResult unhindered = run_job(job_, context_.network, {.free_network = true});
    const double saved = std::max(0.0, result.step_s - in_seconds(unhindered.time));
    result.communication = {saved, run_totals(terms, steps, saved, result.prices)};
    if (placement_.is_balanced) result.even_split = even_split();
  }
  if (context_.outputs.network_cost && terms.tokens) {
    const SteadyRun steady{steps, result.step_s, result.step_range_s, step_with_ordinary_software(result.step_s),
                           static_cast<int>(nodes.size())};
    result.budget = budget_for(steady, run_, terms, result.prices, context_.constants());
    if (!result.budget)
      context_.warnings.push_back(
          {Warning::Code::kIncomplete,
           "so many nodes fail too often for checkpoints to keep up, so there is no budget; see training.failures"});
  }
  if (context_.outputs.network_error) result.step_by_network_error_s = step_by_network_error(result.step_s);
  return result;
}

void PlacedTraining::add_throughput(TrainingResult& result) const {
  const double flop_rate = model_flops(run_.model, run_.seq_len).count() * run_.global_batch / result.step_s;
  double peak = 0;
  for (const GpuId id : placement_.gpus) {
    const Gpu& gpu = context_.cluster.gpu(id);
    peak += gpu.peak(run_.layer_format(gpu)).count();
  }
  result.tokens_per_s = 1.0 * run_.global_batch * run_.seq_len / result.step_s;
  result.tflops_per_gpu = flop_rate / run_.gpus / 1e12;
  result.mfu = flop_rate / peak;
  result.peak_tflops_per_gpu = peak / run_.gpus / 1e12;
}

void PlacedTraining::add_layout(TrainingResult& result) const {
  result.layers_per_chunk = placement_.layers_per_chunk;
  result.layers_per_stage = layers_per_stage(run_, placement_);
  if (!placement_.is_balanced || run_.layout.pp > 1) return;
  for (const Batch& batch : placement_.batches)
    result.batch_per_replica.push_back(batch.micro_batch * batch.micro_batches);
}

void PlacedTraining::add_breakdown(const JobResult& step, TrainingResult& result) const {
  result.breakdown = breakdown(run_, placement_, job_, context_.cluster, step);
  const std::vector<TimeShare>& shares = result.breakdown;
  result.compute = split_compute(shares.front().time, placement_);
  // Kernels are nearly always the largest part, so they are named only when little else is left to gain.
  const bool is_mostly_kernels = shares.front().time > step.time * (2.0 / 3);
  result.bottleneck =
      std::ranges::max_element(shares.begin() + (is_mostly_kernels ? 0 : 1), shares.end(), {}, &TimeShare::time)->cause;
  result.busiest_link = busiest_link(step.link_bytes, step.time, context_.cluster);
  result.fabric_bytes = fabric_bytes(step.link_bytes, context_.cluster);
}

TrainingResult::EvenSplit PlacedTraining::even_split() const {
  TrainingRun even = run_;
  even.balance = false;
  const Placement placement = checked_placement(even, context_);
  return {in_seconds(run_job(job_of(even, placement), context_.network).time), placement.memory.fits()};
}

double PlacedTraining::step_with_ordinary_software(double step_s) const {
  if (training_.terms.is_tuned) return step_s;
  const TrainingRun ordinary = with_ordinary_software(run_);
  return in_seconds(run_job(job_of(ordinary, checked_placement(ordinary, context_)), context_.network).time);
}

Range PlacedTraining::step_by_network_error(double step_s) const {
  const auto step_at = [&](double factor) {
    return in_seconds(run_job(with_scaled_transfers(job_, factor, context_.cluster), context_.network).time);
  };
  const Range factors = network_factors(context_.scenario);
  return {std::min(step_s, step_at(factors.low)), std::max(step_s, step_at(factors.high))};
}

std::optional<double> step_seconds_from_rounds(const TrainingRun& run, const Context& context) {
  constexpr int kFewestRounds = 6;
  const Layout& layout = run.layout;
  const auto round = static_cast<int>(layout.pp * ceil_div(4, layout.pp));
  const int64_t count = run.global_batch / run.dp() / layout.micro_batch;
  // An interleaved pipeline takes its micro-batches in groups, and a remainder changes those.
  const bool repeats = layout.schedule == Schedule::kOneForwardOneBackward && (layout.vpp == 1 || count % round == 0);
  if (!repeats || count < int64_t{kFewestRounds} * round || run.sync_every > 1) return std::nullopt;
  Placement placement = checked_placement(run, context);
  if (placement.is_balanced) return std::nullopt;
  const auto job_with = [&](int rounds) {
    for (Stage& stage : placement.stages) stage.batch.micro_batches = rounds * round;
    return training_step(run, placement, context.constants(), context.scenario.network.seed);
  };
  const std::optional<Duration> time =
      time_from_periods(job_with(1), job_with(2), static_cast<double>(count) / round, context.network);
  return time ? std::optional(in_seconds(*time)) : std::nullopt;
}

TrainingResult simulate_workload(const TrainingWorkload& training, const Context& context) {
  const Outputs& outputs = context.outputs;
  const PlacedTraining placed(training, context);
  const JobResult step = run_job(placed.job(), context.network, {.record_timeline = outputs.timeline});
  TrainingResult result = placed.result(step);
  const int stage_ranks = training.run.ranks_per_stage();
  if (outputs.timeline) result.timeline = timeline_of(placed.job(), step, outputs.brief_timeline ? stage_ranks : 1);
  if (outputs.links) context.links = link_loads(step.link_bytes, step.time, context.cluster);
  return result;
}

}  // namespace gradwire
