#include "workloads/training/program.h"

#include <algorithm>

#include "workloads/training/data_parallel.h"
#include "workloads/training/expert_overlap.h"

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
  StageWriter(const TrainingRun& run, const PipelineSchedule& schedule, const Stage& stage, const Constants& constants,
              ProgramBuilder& program)
      : run_(run),
        schedule_(schedule),
        stage_(stage),
        constants_(constants),
        pass_overhead_(run.software.cuda_graphs == CudaGraphs::kFull ? Duration()
                                                                     : constants.duration("software.pass_overhead")),
        program_(program),
        data_parallel_(run, schedule, stage, program) {}

  void add_pass(const ScheduledPass& pass) {
    set_label(pass);
    const ModelChunk& chunk = stage_.chunks[pass.model_chunk];
    if (pass.kind == Kind::kWeightGradients) {
      add_compute(chunk.total.backward.weight_gradients);
      return;
    }
    receive_input(pass);
    add_kernels(pass, /*is_joined=*/false);
    send_output(pass);
  }

  // Both passes' transfers to and from the experts run beside both passes' kernels. As the two take turns layer by
  // layer, neither can start without the other's input, nor end much before it.
  void add_joined_passes(const ScheduledPass& forward, const ScheduledPass& backward) {
    StepIds transfers;
    for (const ScheduledPass& pass : {forward, backward}) {
      set_label(pass);
      receive_input(pass);
    }
    for (const ScheduledPass& pass : {forward, backward}) {
      set_label(pass);
      transfers =
          start_expert_transfers(cost_of(stage_.chunks[pass.model_chunk].total, pass.kind), 1, std::move(transfers));
    }
    for (const ScheduledPass& pass : {forward, backward}) {
      set_label(pass);
      add_kernels(pass, /*is_joined=*/true);
    }
    program_.wait_for(transfers);
    for (const ScheduledPass& pass : {forward, backward}) {
      set_label(pass);
      send_output(pass);
    }
  }

  void add_update() {
    program_.set_label("update", Step::Phase::kOther);
    data_parallel_.finish_gradients();
    // Two copies of a chunk have each summed their own micro-batches' gradients, and now add the sums.
    const Bytes mirrored =
        stage_.copies > 1 ? whole_bytes(Stage::shard_of(run_.trained(stage_.parameters), run_) * run_.gradient_bytes())
                          : stage_.tied_gradients;
    if (mirrored > Bytes())
      program_.add_to_main(Collective{kMirrorSlot, {Op::kAllReduce, mirrored}}, TimeCategory::kPipeline);
    const Offload& offload = run_.offload;
    if (offload.gradients && !offload.updates_on_host()) fetch_own_shard(run_.gradient_bytes());
    program_.add_to_main(Compute{stage_.optimizer_step}, TimeCategory::kOptimizer);
    if (offload.optimizer && !offload.parameters) fetch_own_shard(run_.weight_bytes());
    data_parallel_.share_new_parameters();
  }

 private:
  using Kind = ScheduledPass::Kind;

  static const PassCost& cost_of(const LayerCost& layer, Kind kind) {
    return kind == Kind::kForward ? layer.forward : layer.backward;
  }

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

  int add_p2p(PipelinePort port, int direction, const StepIds& after) {
    return program_.add(Collective{slot_of(port, direction), {Op::kSend, stage_.p2p_bytes}}, stream_of(port, direction),
                        TimeCategory::kPipeline, after);
  }

  // A receive is posted at once, so a send never waits for its peer to get round to it.
  void receive_input(const ScheduledPass& pass) {
    const ChunkPlace& place = stage_.chunks[pass.model_chunk].place;
    const bool is_forward = pass.kind == Kind::kForward;
    if (!(is_forward ? place.previous_stage : place.next_stage)) return;
    program_.wait_for(
        add_p2p(is_forward ? PipelinePort::kReceiveForward : PipelinePort::kReceiveBackward, place.direction, {}));
    // Each tensor-parallel rank got a part, and without sequence parallelism it needs the whole.
    const Layout& layout = run_.layout;
    if (layout.tp == 1 || layout.sequence_parallel) return;
    program_.add_to_main(Collective{slot_of(ProcessGroup::kTensor), {Op::kAllGather, stage_.p2p_bytes * layout.tp}},
                         TimeCategory::kPipeline);
  }

  void send_output(const ScheduledPass& pass) {
    const ChunkPlace& place = stage_.chunks[pass.model_chunk].place;
    const bool is_forward = pass.kind == Kind::kForward;
    if (!(is_forward ? place.next_stage : place.previous_stage)) return;
    const int step = add_p2p(is_forward ? PipelinePort::kSendForward : PipelinePort::kSendBackward, place.direction,
                             program_.main_position());
    if (!run_.software.overlap_pipeline || !schedule_.can_overlap_sends()) program_.wait_for(step);
  }

  void add_kernels(const ScheduledPass& pass, bool is_joined) {
    if (pass_overhead_ > Duration()) program_.add_to_main(Compute{pass_overhead_}, TimeCategory::kHost);
    data_parallel_.add_pass(pass,
                            [&](const LayerCost& layer, int count) { add_layers(layer, count, pass.kind, is_joined); });
  }

  void add_layers(const LayerCost& layer, int count, Kind kind, bool is_joined) {
    const PassCost& pass = cost_of(layer, kind);
    const StepIds offloading = start_offloading_activations(layer, count, kind);
    Duration kernels = pass.compute - (kind == Kind::kInputGradients ? pass.weight_gradients : Duration());
    for (const ProcessGroup group : kLayerGroups) kernels -= add_overlapped_collectives(pass, count, group, kernels);
    const Duration lost = is_joined ? lost_to_dispatcher(pass) : Duration();
    add_compute((kernels + lost) * count);
    if (pass.host_stall > Duration()) program_.add_to_main(Compute{pass.host_stall * count}, TimeCategory::kHost);
    const StepIds launching = start_late_launches(pass, count, pass.compute + lost + pass.host_stall);
    add_blocking_collectives(pass, count);
    if (!is_joined) program_.wait_for(start_expert_transfers(pass, count, {}));
    program_.wait_for(launching);
    program_.wait_for(offloading);
  }

  // Returns `started` and these. A dispatcher's own kernels and the links each take their time, side by side.
  StepIds start_expert_transfers(const PassCost& pass, int count, StepIds started) {
    Duration least;
    for (const LayerCollective& collective : pass.collectives) {
      if (!is_dispatch_or_combine(collective)) continue;
      Collective calls = repeated(collective, count);
      calls.holds_sms = run_.dispatcher == Dispatcher::kAllToAll;
      started.push_back(program_.add(calls, TrainingStream::kExperts, TimeCategory::kExpert, program_.main_position()));
      least += collective.least_time * calls.repeats;
    }
    if (least > Duration()) {
      started.push_back(program_.add(Recorded{least, /*is_compute=*/false}, TrainingStream::kExpertKernels,
                                     TimeCategory::kExpert, program_.main_position()));
    }
    return started;
  }

  // DeepEP and HybridEP hold their SMs for as long as they run. Over the network that is nearly all the time, so the
  // other kernels are set to leave those SMs alone. NCCL's are counted as any collective's are.
  Duration lost_to_dispatcher(const PassCost& pass) const {
    Duration beside;
    for (const LayerCollective& collective : pass.collectives)
      beside +=
          collective.group == ProcessGroup::kExpertRail ? pass.compute : collective.least_time * collective.repeats;
    if (beside == Duration()) return {};
    const double held = std::min(0.5, dispatcher_sms(run_, constants_) / stage_.gpu->sms);
    return std::min(beside * held, pass.compute * (held / (1 - held)));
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
                          last ? std::span<const int>() : program_.main_position());
    }
    if (!last) return {};
    const Duration window = std::min(kernels, pass.overlap_window(group));
    add_compute(window * count);
    program_.wait_for(*last);
    return window;
  }

  // The host launches kernels while the GPU runs them or waits for a collective; only what it lacks shows.
  StepIds start_late_launches(const PassCost& pass, int count, Duration elapsed) {
    const Duration lag = pass.launching_time(run_.software) - elapsed;
    if (lag <= Duration()) return {};
    return {program_.add(Compute{lag * count}, TrainingStream::kHost, TimeCategory::kHost, program_.main_position())};
  }

  void add_blocking_collectives(const PassCost& pass, int count) {
    for (const LayerCollective& collective : pass.collectives) {
      if (!collective.overlapped && !is_dispatch_or_combine(collective))
        program_.add_to_main(repeated(collective, count), category_of(collective.group));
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
  const Constants& constants_;
  Duration pass_overhead_;
  ProgramBuilder& program_;
  DataParallelWriter data_parallel_;
};

}  // namespace

Program write_program(const TrainingRun& run, const Stage& stage, const Constants& constants) {
  constexpr size_t kUsualStepsInPass = 8;
  const auto schedule = schedule_of(run);
  const std::vector<ScheduledPass> passes = schedule->passes(stage.index, stage.batch.micro_batches);
  ProgramBuilder program(kUsualStepsInPass * passes.size());
  StageWriter writer(run, *schedule, stage, constants, program);
  for (size_t next = 0; next < passes.size(); ++next) {
    const ScheduledPass& pass = passes[next];
    if (pass.joins_next) {
      writer.add_joined_passes(pass, passes.at(++next));
    } else {
      writer.add_pass(pass);
    }
  }
  writer.add_update();
  program.set_label("next step", Step::Phase::kOther);
  program.add_to_main(Compute{constants.duration("software.step_overhead")}, TimeCategory::kHost);
  return program.finish();
}

}  // namespace gradwire
