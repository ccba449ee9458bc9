#include "workloads/training/data_parallel.h"

#include <algorithm>
#include <utility>

#include "workloads/training/stragglers.h"

namespace gradwire {

DataParallelWriter::DataParallelWriter(const TrainingRun& run, const PipelineSchedule& schedule, const Stage& stage,
                                       ProgramBuilder& program)
    : run_(run), schedule_(schedule), stage_(stage), program_(program) {}

// While a layer runs, the next one's parameters arrive and the previous one's gradients leave.
void DataParallelWriter::add_pass(const ScheduledPass& pass, const RunLayers& run_layers) {
  const ModelChunk& chunk = stage_.chunks[pass.model_chunk];
  if (!gathers_in(pass) && !reduces_in(pass)) {
    run_layers(chunk.total, 1);
    return;
  }
  const std::vector<LayerSpan> spans = spans_of(chunk, pass.kind);
  for (size_t i = 0; i < spans.size(); ++i) {
    const SpanInPass span{i > 0 ? &spans[i - 1] : nullptr, spans[i], i + 1 < spans.size() ? &spans[i + 1] : nullptr};
    gather_unless_prefetched(pass, span);
    const StepIds prefetch = prefetch_next(pass, span);
    reduce_previous(pass, span);
    run_layers(*span.current.layer, span.current.count);
    program_.wait_for(prefetch);
    reduce_unless_left_to_next(pass, span);
    wait_for_reductions_unless_overlapped(pass);
  }
}

void DataParallelWriter::finish_gradients() {
  if (!run_.shards_gradients() && !reduces_in_last_backward()) reduce(stage_.parameters, 1, /*ends_step=*/true);
  program_.wait_for(std::exchange(pending_reductions_, {}));
}

void DataParallelWriter::share_new_parameters() {
  if (run_.shards_parameters() || gathers_in_first_forward()) return;
  program_.wait_for(gather(stage_.parameters, 1, program_.main_position()));
}

// Among repeated layers, all but the first and the last have the same neighbours, so they can be one span. A span of n
// layers overlaps n gathers and n reductions.
std::vector<DataParallelWriter::LayerSpan> DataParallelWriter::spans_of(const ModelChunk& chunk,
                                                                        ScheduledPass::Kind kind) {
  std::vector<LayerSpan> spans;
  for (const auto& [layer, count] : chunk.layers) {
    spans.push_back({&layer, 1});
    if (count > 2) spans.push_back({&layer, count - 2});
    if (count > 1) spans.push_back({&layer, 1});
  }
  if (kind != ScheduledPass::Kind::kForward) std::ranges::reverse(spans);
  return spans;
}

std::vector<DataParallelWriter::ParameterBuffer> DataParallelWriter::buffers_of(const Parameters& parameters) {
  using enum ProcessGroup;
  std::vector<ParameterBuffer> buffers;
  if (parameters.dense > 0) buffers.push_back({parameters.dense, kShards, kReplicas});
  if (parameters.expert > 0) buffers.push_back({parameters.expert, kExpertShards, kExpertReplicas});
  return buffers;
}

// What is not sharded moves once a step: inside a pass if it can overlap there, and otherwise beside the optimizer.
bool DataParallelWriter::gathers_in_first_forward() const {
  return run_.shards() > 1 && run_.software.overlap_parameters;
}

bool DataParallelWriter::reduces_in_last_backward() const {
  return run_.data_ranks() > 1 && run_.software.overlap_gradients && !schedule_.defers_weight_gradients();
}

bool DataParallelWriter::gathers_in(const ScheduledPass& pass) const {
  if (run_.shards_parameters()) return true;
  return pass.kind == ScheduledPass::Kind::kForward && pass.micro_batch == 0 && gathers_in_first_forward();
}

bool DataParallelWriter::reduces_in(const ScheduledPass& pass) const {
  if (pass.kind != ScheduledPass::Kind::kBackward) return false;
  return run_.shards_gradients() || (is_last_micro_batch(pass) && reduces_in_last_backward());
}

bool DataParallelWriter::is_last_micro_batch(const ScheduledPass& pass) const {
  return pass.micro_batch + 1 == schedule_.micro_batches_per_chunk(stage_.batch.micro_batches);
}

void DataParallelWriter::gather_unless_prefetched(const ScheduledPass& pass, const SpanInPass& span) {
  if (!gathers_in(pass) || (run_.software.overlap_parameters && span.previous)) return;
  program_.wait_for(gather_layers(pass, *span.current.layer, span.current.count));
}

StepIds DataParallelWriter::prefetch_next(const ScheduledPass& pass, const SpanInPass& span) {
  if (!gathers_in(pass) || !run_.software.overlap_parameters || !span.next) return {};
  return gather_layers(pass, *span.next->layer, span.current.count);
}

void DataParallelWriter::reduce_previous(const ScheduledPass& pass, const SpanInPass& span) {
  if (!reduces_in(pass) || !run_.software.overlap_gradients || !span.previous) return;
  reduce(span.previous->layer->parameters, span.current.count, is_last_micro_batch(pass));
}

void DataParallelWriter::reduce_unless_left_to_next(const ScheduledPass& pass, const SpanInPass& span) {
  if (!reduces_in(pass) || (run_.software.overlap_gradients && span.next)) return;
  reduce(span.current.layer->parameters, span.current.count, is_last_micro_batch(pass));
}

// What a backward pass left running is thus awaited after the first span of the next pass that only gathers.
void DataParallelWriter::wait_for_reductions_unless_overlapped(const ScheduledPass& pass) {
  if (reduces_in(pass) && run_.software.overlap_gradients) return;
  program_.wait_for(std::exchange(pending_reductions_, {}));
}

// Parameters that stay whole need no room made for them, so their gathers wait for nothing.
StepIds DataParallelWriter::gather_layers(const ScheduledPass& pass, const LayerCost& layer, int count) {
  Parameters missing = layer.parameters;
  if (pass.kind != ScheduledPass::Kind::kForward) missing.dense -= layer.root_parameters;
  return gather(missing, count, run_.shards_parameters() ? program_.main_position() : StepIds());
}

StepIds DataParallelWriter::gather(const Parameters& parameters, int count, const StepIds& after) {
  StepIds steps;
  // Frozen weights move only if they are sharded.
  for (const ParameterBuffer& buffer : buffers_of(run_.shards_parameters() ? parameters : run_.trained(parameters))) {
    const double bytes = buffer.parameters * run_.gathered_bytes();
    const int shards = shape_of(buffer.shard_group, run_).size;
    if (run_.offload.parameters) {
      steps.push_back(program_.add_host_copy({.size = whole_bytes(bytes * count / shards), .to_host = false}, after));
    }
    if (shards > 1) {
      steps.push_back(add_among_shards(bucketed(buffer.shard_group, Op::kAllGather, bytes, count), shards, after));
    }
  }
  return steps;
}

// A layer's shards are summed, then the replicas of each shard, and then they may leave for the host. Over several
// layers the three run side by side.
void DataParallelWriter::reduce(const Parameters& parameters, int count, bool ends_step) {
  for (const ParameterBuffer& buffer : buffers_of(run_.trained(parameters))) {
    const double bytes = buffer.parameters * run_.gradient_bytes();
    const int shards = shape_of(buffer.shard_group, run_).size;
    StepIds after = program_.main_position();
    const auto chain = [&](int step) {
      pending_reductions_.push_back(step);
      if (count == 1) after = {step};
    };
    if (shards > 1) {
      chain(add_among_shards(bucketed(buffer.shard_group, Op::kReduceScatter, bytes, count), shards, after));
    }
    if (ends_step && shape_of(buffer.replica_group, run_).size > 1) {
      chain(program_.add(bucketed(buffer.replica_group, Op::kAllReduce, bytes / shards, count),
                         TrainingStream::kReplicas, TimeCategory::kData, after));
    }
    if (run_.offload.gradients || (ends_step && run_.offload.updates_on_host())) {
      chain(program_.add_host_copy({.size = whole_bytes(bytes * count / shards), .to_host = true}, after));
    }
  }
}

// Where the host issues a layer's calls only as the GPU reaches it, the first of them waits for the latest rank.
int DataParallelWriter::add_among_shards(const Collective& calls, int shards, StepIds after) {
  const Duration wait = run_.shards_parameters() ? wait_for_latest_rank(run_.software, shards) : Duration();
  if (wait > Duration()) {
    program_.add(Recorded{wait * calls.repeats / run_.software.units_per_layer, /*is_compute=*/false},
                 TrainingStream::kShards, TimeCategory::kData, std::exchange(after, {}));
  }
  return program_.add(calls, TrainingStream::kShards, TimeCategory::kData, after);
}

// The calls that move `bytes` for each of `count` layers: by FSDP units under ZeRO-3, and otherwise by buckets.
Collective DataParallelWriter::bucketed(ProcessGroup group, Op op, double bytes, int count) const {
  constexpr int64_t kMostCalls = 1 << 30;
  int64_t calls = int64_t{run_.software.units_per_layer} * count;
  if (!run_.shards_parameters()) {
    const double bucket = run_.software.bucket.real();
    calls = bytes >= bucket ? checked_round(bytes / bucket) * count
                            : std::max<int64_t>(1, checked_round(bytes * count / bucket));
  }
  calls = std::min(calls, kMostCalls);
  const int value_bytes = static_cast<int>(op == Op::kAllGather ? run_.gathered_bytes() : run_.gradient_bytes());
  return {slot_of(group), {op, whole_bytes(bytes * count / calls), value_bytes}, static_cast<int>(calls)};
}

}  // namespace gradwire
