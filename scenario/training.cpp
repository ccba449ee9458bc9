#include "scenario/training.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <numeric>

#include "scenario/links.h"
#include "scenario/timeline.h"
#include "scenario/training_costs.h"
#include "scenario/training_interval.h"
#include "scenario/training_keys.h"
#include "workloads/training/breakdown.h"
#include "workloads/training/step.h"

namespace gradwire {
namespace {

// The resource behind the largest part of a step.
std::string bottleneck(const std::string& part, const std::string& link) {
  if (part == "compute" || part == "optimizer") return "GPU kernels";
  if (part == "host") return "the host's CPU, launching kernels";
  if (part == "pipeline_bubble") return "the pipeline's bubble";
  if (part == "overlap_slowdown") return "SMs that overlapping collectives hold";
  if (part == "waiting" || part == "stragglers") return "waiting for slower ranks";
  return fmt::format("{} transfers; the busiest link is {}", part, link);
}

class TrainingReport {
 public:
  TrainingReport(TrainingSection section, RunCosts costs, const Context& context)
      : name_(std::move(section.model_name)),
        run_(std::move(section.run)),
        costs_(std::move(costs)),
        context_(context),
        placement_(place(run_, context.cluster, std::move(section.gpus), context.constants)),
        job_(job_of(run_, placement_)) {}

  const Job& job() const { return job_; }

  Json report(const JobResult& result) const {
    const double step = in_seconds(result.time);
    const Range factors = step_time_factors(run_, placement_, context_);
    Json json{{"model", name_},
              {"parameters", parameter_count(run_.model)},
              {"step_s", step},
              {"step_range_s", {step * factors.low, step * factors.high}}};
    add_throughput(step, json);
    add_memory(json);
    costs_.report(step, json);
    add_layout(json);
    add_breakdown(result, json);
    if (context_.outputs.network_cost) {
      json["communication"] = saving(step, run_job(job_, context_.network, {.free_network = true}));
      if (placement_.is_balanced) add_even_split(step, json);
    }
    const int block = context_.outputs.brief_timeline ? run_.gpus / run_.layout.pp : 1;
    if (context_.outputs.timeline) json["timeline"] = timeline_trace(job_, result, block);
    return json;
  }

 private:
  Job job_of(const TrainingRun& run, const Placement& placement) const {
    return training_step(run, placement, context_.constants, context_.seed);
  }

  void add_throughput(double step, Json& json) const {
    const double flops = model_flops(run_.model, run_.seq_len).count() * run_.global_batch / step;
    double peak = 0;
    for (const GpuId id : placement_.gpus) {
      const Gpu& gpu = context_.cluster.gpu(id);
      peak += gpu.peak(run_.layer_format(gpu)).count();
    }
    json["tokens_per_s"] = 1.0 * run_.global_batch * run_.seq_len / step;
    json["tflops_per_gpu"] = flops / run_.gpus / 1e12;
    json["mfu"] = flops / peak;
  }

  void add_memory(Json& json) const {
    const Memory& memory = placement_.memory;
    json["fits"] = memory.fits();
    json["peak_memory_bytes"] = checked_round(memory.total());
    json["gpu_memory_bytes"] = checked_round(memory.capacity);
    json["memory_bytes"] = {{"weights", checked_round(memory.weights)},
                            {"gradients", checked_round(memory.gradients)},
                            {"optimizer", checked_round(memory.optimizer)},
                            {"activations", checked_round(memory.activations)},
                            {"buffers", checked_round(memory.buffers)}};
    if (memory.fits()) return;
    const auto shown = [](double bytes) { return to_string(Bytes(checked_round(bytes))); };
    const bool is_activations = memory.activations > memory.weights + memory.gradients + memory.optimizer;
    context_.warnings.push_back(
        fmt::format("the layout does not fit: it needs {} on a GPU with {}, which is {} too much; {}",
                    shown(memory.total()), shown(memory.capacity), shown(memory.total() - memory.capacity),
                    is_activations ? "try a smaller micro_batch, more recompute or a higher tp"
                                   : "try more GPUs, more sharding, or a higher tp or pp"));
  }

  void add_layout(Json& json) const {
    const Layout& layout = run_.layout;
    std::vector<int> layers(layout.pp);
    for (size_t chunk = 0; chunk < placement_.layers_per_chunk.size(); ++chunk)
      layers[chunk % layout.pp] += placement_.layers_per_chunk[chunk];
    json["layout"] = {{"dp", run_.dp()}, {"micro_batches", run_.micro_batches()}, {"layers_per_stage", layers}};
    if (layout.vpp > 1) json["layout"]["layers_per_chunk"] = placement_.layers_per_chunk;
    if (!placement_.is_balanced || layout.pp > 1) return;
    for (const Batch& batch : placement_.batches)
      json["layout"]["batch_per_replica"].push_back(batch.micro_batch * batch.micro_batches);
  }

  void add_breakdown(const JobResult& result, Json& json) const {
    const std::vector<TimeShare> shares = breakdown(run_, placement_, job_, context_.cluster, result);
    for (const TimeShare& share : shares)
      json["breakdown_s"][std::string(name_of(share.cause))] = in_seconds(share.time);
    // Kernels are nearly always the largest part, so they are named only when little else is left to gain.
    const bool is_mostly_kernels = shares.front().time > result.time * (2.0 / 3);
    const TimeShare& largest =
        *std::ranges::max_element(shares.begin() + (is_mostly_kernels ? 0 : 1), shares.end(), {}, &TimeShare::time);
    json["busiest_link"] = busiest_link(result, context_.cluster);
    json["bottleneck"] = bottleneck(std::string(name_of(largest.cause)), json["busiest_link"]);
  }

  // What would be saved if a step took as long as in `other`.
  Json saving(double step, const JobResult& other) const {
    const double saved = std::max(0.0, step - in_seconds(other.time));
    Json json{{"step_s", saved}};
    if (const std::optional<double> days = costs_.days(saved)) json["days"] = *days;
    if (const std::optional<double> dollars = costs_.dollars(saved)) json["cost_usd"] = *dollars;
    return json;
  }

  void add_even_split(double step, Json& json) const {
    TrainingRun even = run_;
    even.balance = false;
    const Placement placement = place(even, context_.cluster, placement_.gpus, context_.constants);
    const double even_step = in_seconds(run_job(job_of(even, placement), context_.network).time);
    json["even_split"] = {{"step_s", even_step}, {"fits", placement.memory.fits()}, {"gain", even_step / step}};
  }

  std::string name_;
  TrainingRun run_;
  RunCosts costs_;
  const Context& context_;
  Placement placement_;
  Job job_;
};

}  // namespace

int training_gpus(const Json& training) {
  return static_cast<int>(Fields(training, "training").integer("gpus", {1, 1 << 24}, 0));
}

PreparedTraining prepare_training(Fields& training, const Context& context) {
  TrainingSection section = read_training(training, context);
  RunCosts costs(training, section.run, section.gpus, context);
  // A misspelt key may be why the layout is wrong.
  training.finish();
  if (const std::optional<LayoutFault> fault = find_fault(section.run)) training.fail(fault->key, fault->advice);
  const auto report = std::make_shared<TrainingReport>(std::move(section), std::move(costs), context);
  return {report->job(), [report](const JobResult& result) { return report->report(result); }};
}

}  // namespace gradwire
