#pragma once

#include <functional>

#include "workloads/training/program_builder.h"
#include "workloads/training/stage.h"

namespace gradwire {

// Adds what data parallelism moves to a stage's program: the gathers of parameters and the reductions of gradients,
// under DDP, ZeRO or FSDP, with their copies to and from the host.
class DataParallelWriter {
 public:
  // Adds the pass over so many layers of one kind.
  using RunLayers = std::function<void(const LayerCost& layer, int count)>;

  DataParallelWriter(const TrainingRun& run, const PipelineSchedule& schedule, const Stage& stage,
                     ProgramBuilder& program);

  // Runs the pass's layers, with the transfers that belong between them.
  void add_pass(const ScheduledPass& pass, const RunLayers& run_layers);
  // Before the optimizer: reduces what no backward pass did, and waits for all reductions.
  void finish_gradients();
  // After it: gathers the new parameters, unless forward passes do.
  void share_new_parameters();

 private:
  // Layers of one kind that run without a break.
  struct LayerSpan {
    const LayerCost* layer;
    int count;
  };

  // A span, and those that run just before and after it in the same pass, if any.
  struct SpanInPass {
    const LayerSpan* previous;
    LayerSpan current;
    const LayerSpan* next;
  };

  // Megatron keeps the dense parameters and the experts' in separate buffers, which different groups share.
  struct ParameterBuffer {
    double parameters;
    ProcessGroup shard_group;
    ProcessGroup replica_group;
  };

  static std::vector<LayerSpan> spans_of(const ModelChunk& chunk, ScheduledPass::Kind kind);
  static std::vector<ParameterBuffer> buffers_of(const Parameters& parameters);

  bool gathers_in_first_forward() const;
  bool reduces_in_last_backward() const;
  bool gathers_in(const ScheduledPass& pass) const;
  bool reduces_in(const ScheduledPass& pass) const;
  bool is_last_micro_batch(const ScheduledPass& pass) const;

  void gather_unless_prefetched(const ScheduledPass& pass, const SpanInPass& span);
  StepIds prefetch_next(const ScheduledPass& pass, const SpanInPass& span);
  void reduce_previous(const ScheduledPass& pass, const SpanInPass& span);
  void reduce_unless_left_to_next(const ScheduledPass& pass, const SpanInPass& span);
  void wait_for_reductions_unless_overlapped(const ScheduledPass& pass);

  StepIds gather_layers(const ScheduledPass& pass, const LayerCost& layer, int count);
  StepIds gather(const Parameters& parameters, int count, const StepIds& after);
  void reduce(const Parameters& parameters, int count, bool ends_step);
  int add_among_shards(const Collective& calls, int shards, StepIds after);
  Collective bucketed(ProcessGroup group, Op op, double bytes, int count) const;

  const TrainingRun& run_;
  const PipelineSchedule& schedule_;
  const Stage& stage_;
  ProgramBuilder& program_;
  StepIds pending_reductions_;
};

}  // namespace gradwire
