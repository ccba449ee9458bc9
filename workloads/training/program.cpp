#include "workloads/training/program.h"

#include <algorithm>

#include "workloads/training/data_parallel.h"

namespace gradwire {
namespace {

TimeCategory category_of(ProcessGroup group) {
  constexpr std::array kCategories{TimeCategory::kTensor, TimeCategory::kContext, TimeCategory::kExpert,
                                   TimeCategory::kExpert, TimeCategory::kExpert};
  return kCategories.at(static_cast<size_t>(group));
}

Collective repeated(const LayerCollective& collective, int count) {
  return {slot_of(collective.group), collective.call, collective.repeats * count};
}

// Turns a stage's scheduled passes into kernels and transfers.
class StageWriter {
 public:
  StageWriter(const TrainingRun& run, const PipelineSchedule& schedule, const Stage& stage, ProgramBuilder& program)
      : run_(run),
        schedule_(schedule),
        stage_(stage),
        program_(program),
        data_parallel_(run, schedule, stage, program) {}

  void add_pass(const ScheduledPass& pass) {
    set_label(pass);
    const ModelChunk& chunk = stage_.chunks[pass.model_chunk];
    if (pass.kind == Kind::kWeightGradients) {
      add_compute(chunk.total.backward.weight_gradients);
      return;
    }
    const ChunkPlace& place = chunk.place;
    const auto run_layers = [&](const LayerCost& layer, int count) { add_layers(layer, count, pass.kind); };
    if (pass.kind == Kind::kForward) {
      if (place.previous_stage) receive(PipelinePort::kReceiveForward, place.direction);
      data_parallel_.add_pass(pass, run_layers);
      if (place.next_stage) send(PipelinePort::kSendForward, place.direction);
    } else {
      if (place.next_stage) receive(PipelinePort::kReceiveBackward, place.direction);
      data_parallel_.add_pass(pass, run_layers);
      if (place.previous_stage) send(PipelinePort::kSendBackward, place.direction);
    }
  }

  void add_update() {
    program_.set_label("update", Step::Phase::kOther);
    data_parallel_.finish_gradients();
    if (stage_.tied_gradients > Bytes()) {
      program_.add_to_main(Collective{kTiedEmbeddingSlot, {Op::kAllReduce, stage_.tied_gradients}},
                           TimeCategory::kPipeline);
    }
    const Offload& offload = run_.offload;
    if (offload.gradients && !offload.updates_on_host()) fetch_own_shard(run_.gradient_bytes());
    program_.add_to_main(Compute{stage_.optimizer_step}, TimeCategory::kOptimizer);
    if (offload.optimizer && !offload.parameters) fetch_own_shard(run_.element_bytes());
    data_parallel_.share_new_parameters();
  }

 private:
  using Kind = ScheduledPass::Kind;

  // Such as "F3", or "B3.1" for the second of several model chunks.
  void set_label(const ScheduledPass& pass) {
    using Phase = Step::Phase;
    constexpr std::array kLetters{'F', 'B', 'B', 'W'};
    constexpr std::array kPhases{Phase::kForward, Phase::kBackward, Phase::kBackward, Phase::kWeightGradients};
    const auto kind = static_cast<size_t>(pass.kind);
    std::string label = kLetters.at(kind) + std::to_string(pass.micro_batch);
    if (stage_.chunks.size() > 1) label += "." + std::to_string(pass.model_chunk);
    program_.set_label(std::move(label), kPhases.at(kind));
  }

  int add_p2p(PipelinePort port, int direction, StepIds after) {
    return program_.add(Collective{slot_of(port, direction), {Op::kSend, stage_.p2p_bytes}}, stream_of(port, direction),
                        TimeCategory::kPipeline, std::move(after));
  }

  // A receive is posted at once, so a send never waits for its peer to get round to it.
  void receive(PipelinePort port, int direction) {
    program_.wait_for(add_p2p(port, direction, {}));
    // Each tensor-parallel rank got a part, and without sequence parallelism it needs the whole.
    const Layout& layout = run_.layout;
    if (layout.tp == 1 || layout.sequence_parallel) return;
    program_.add_to_main(Collective{slot_of(ProcessGroup::kTensor), {Op::kAllGather, stage_.p2p_bytes * layout.tp}},
                         TimeCategory::kPipeline);
  }

  void send(PipelinePort port, int direction) {
    const int step = add_p2p(port, direction, program_.main_position());
    if (!run_.software.overlap_pipeline || !schedule_.can_overlap_sends()) program_.wait_for(step);
  }

  void add_layers(const LayerCost& layer, int count, Kind kind) {
    const PassCost& pass = kind == Kind::kForward ? layer.forward : layer.backward;
    const StepIds offloading = start_offloading_activations(layer, count, kind);
    Duration kernels = pass.compute - (kind == Kind::kInputGradients ? pass.weight_gradients : Duration());
    for (const ProcessGroup group : kLayerGroups) kernels -= add_overlapped_collectives(pass, count, group, kernels);
    add_compute(kernels * count);
    const StepIds launching = start_late_launches(pass, count);
    add_blocking_collectives(pass, count);
    program_.wait_for(launching);
    program_.wait_for(offloading);
  }

  // They leave for the host in the forward pass, and come back in the backward one.
  StepIds start_offloading_activations(const LayerCost& layer, int count, Kind kind) {
    if (!run_.offload.activations || layer.saved_bytes == 0) return {};
    const HostCopy copy{.size = whole_bytes(layer.saved_bytes * count), .to_host = kind == Kind::kForward};
    return {program_.add_host_copy(copy, program_.main_position())};
  }

  // Runs them beside at most `kernels` of each layer's time, and returns how much that was.
  Duration add_overlapped_collectives(const PassCost& pass, int count, ProcessGroup group, Duration kernels) {
    std::optional<int> last;
    for (const LayerCollective& collective : pass.collectives) {
      if (collective.group != group || !collective.overlapped) continue;
      Collective calls = repeated(collective, count);
      // Transformer Engine's user buffers bypass NCCL. What they cost the GEMMs is in those GEMMs' times.
      calls.holds_sms = group != ProcessGroup::kTensor || !run_.pipelines_tensor_collectives();
      last = program_.add(calls, TrainingStream::kOverlap, category_of(group),
                          last ? StepIds() : program_.main_position());
    }
    if (!last) return {};
    const Duration window = std::min(kernels, pass.overlap_window(group));
    add_compute(window * count);
    program_.wait_for(*last);
    return window;
  }

  // The host launches kernels while the GPU runs them or waits for a collective; only what it lacks shows.
  StepIds start_late_launches(const PassCost& pass, int count) {
    const Duration lag = pass.launching_time(run_.software) - pass.compute;
    if (lag <= Duration()) return {};
    return {program_.add(Compute{lag * count}, TrainingStream::kHost, TimeCategory::kHost, program_.main_position())};
  }

  void add_blocking_collectives(const PassCost& pass, int count) {
    for (const LayerCollective& collective : pass.collectives) {
      if (!collective.overlapped) program_.add_to_main(repeated(collective, count), category_of(collective.group));
    }
  }

  void add_compute(Duration time) {
    if (time > Duration()) program_.add_to_main(Compute{time}, TimeCategory::kCompute);
  }

  void fetch_own_shard(double bytes_per_parameter) {
    const Bytes size = whole_bytes(stage_.own_parameters(run_) * bytes_per_parameter);
    program_.add_to_main(HostCopy{.size = size, .to_host = false}, TimeCategory::kOffload);
  }

  const TrainingRun& run_;
  const PipelineSchedule& schedule_;
  const Stage& stage_;
  ProgramBuilder& program_;
  DataParallelWriter data_parallel_;
};

}  // namespace

Program write_program(const TrainingRun& run, const Stage& stage, const Constants& constants) {
  constexpr size_t kUsualStepsInPass = 4;
  const auto schedule = schedule_of(run.layout);
  const std::vector<ScheduledPass> passes = schedule->passes(stage.index, stage.batch.micro_batches);
  ProgramBuilder program(kUsualStepsInPass * passes.size());
  StageWriter writer(run, *schedule, stage, program);
  for (const ScheduledPass& pass : passes) writer.add_pass(pass);
  writer.add_update();
  program.set_label("next step", Step::Phase::kOther);
  program.add_to_main(Compute{constants.duration("software.step_overhead")}, TimeCategory::kHost);
  return program.finish();
}

}  // namespace gradwire
