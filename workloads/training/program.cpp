#include "workloads/training/program.h"

#include <algorithm>
#include <utility>

#include "workloads/training/schedule.h"

namespace gradwire {
namespace {

enum class Stream {
  kMain,
  kOverlap,
  kHost,
  kShards,
  kReplicas,
  kToHost,
  kFromHost,
  kForwardOut,
  kForwardIn,
  kBackwardOut,
  kBackwardIn
};

using Work = decltype(Step::work);
using Steps = std::vector<int>;

Slot slot_of(Axis axis) { return std::array{Slot::kTensor, Slot::kContext, Slot::kExpert}[static_cast<size_t>(axis)]; }
Part part_of(Axis axis) { return std::array{Part::kTensor, Part::kContext, Part::kExpert}[static_cast<size_t>(axis)]; }
Collective collective(Slot slot, Call call, int repeats = 1) { return {static_cast<int>(slot), call, repeats}; }
void extend(Steps& steps, const Steps& more) { steps.insert(steps.end(), more.begin(), more.end()); }

struct Piece {
  const Layer* layer;
  int count;
};

// While a layer runs, the next one's weights arrive and the last one's gradients leave. Inside a run of like layers
// that is the same for each, so all but the first and last are one piece.
std::vector<Piece> pieces_of(const Chunk& chunk, bool forward) {
  std::vector<Piece> pieces;
  for (const auto& [layer, count] : chunk.layers) {
    pieces.push_back({&layer, 1});
    if (count > 2) pieces.push_back({&layer, count - 2});
    if (count > 1) pieces.push_back({&layer, 1});
  }
  if (!forward) std::ranges::reverse(pieces);
  return pieces;
}

class ProgramWriter {
 public:
  ProgramWriter(const TrainingRun& run, const Stage& stage)
      : run_(run), layout_(run.layout), software_(run.software), stage_(stage) {}

  Program write(Duration step_overhead) {
    const std::vector<Turn> turns = turns_of(layout_, stage_.index, stage_.batch.micro_batches);
    program_.steps.reserve(4 * turns.size());
    for (const Turn& turn : turns) take(turn);
    update();
    label_ = "next step";
    on_main(Compute{step_overhead}, Part::kHost);
    return std::move(program_);
  }

 private:
  // The state of the dense layers or of the experts, and the groups that share it.
  struct Pool {
    double parameters;
    int shards;
    int replicas;
    Slot shard_slot;
    Slot replica_slot;
  };

  int add(const Work& work, Stream stream, Part part, Steps after) {
    program_.steps.push_back(
        {work, static_cast<int>(stream), static_cast<int>(part), std::move(after), label_, phase_});
    return static_cast<int>(program_.steps.size()) - 1;
  }

  void on_main(const Work& work, Part part) {
    last_main_ = add(work, Stream::kMain, part, std::exchange(awaited_, {}));
  }

  // What must end for the main stream to get past this point.
  Steps here() const {
    Steps steps = awaited_;
    if (last_main_ >= 0) steps.push_back(last_main_);
    return steps;
  }

  void compute(Duration time) {
    if (time > Duration()) on_main(Compute{time}, Part::kCompute);
  }

  void take(const Turn& turn) {
    const Chunk& chunk = stage_.chunks[turn.chunk];
    constexpr std::array kPhases{Step::Phase::kForward, Step::Phase::kBackward, Step::Phase::kWeightGradients};
    phase_ = kPhases.at(static_cast<size_t>(turn.kind));
    label_ = "FBW"[static_cast<size_t>(turn.kind)] + std::to_string(turn.micro_batch);
    if (layout_.vpp > 1) label_ += "." + std::to_string(turn.chunk);
    if (turn.kind == Turn::Kind::kWeights) {
      compute(chunk.whole.backward.weight_gradients);
      return;
    }
    const bool forward = turn.kind == Turn::Kind::kForward;
    const bool is_first = stage_.index == 0 && turn.chunk == 0;
    const bool is_last = stage_.index == layout_.pp - 1 && turn.chunk == layout_.vpp - 1;
    if (!(forward ? is_first : is_last)) receive(forward);

    const bool gathers = run_.shards_parameters() || (forward && turn.micro_batch == 0 && gathers_in_forward());
    const bool ends_step = turn.micro_batch == stage_.batch.micro_batches - 1;
    const bool reduces = !forward && (run_.shards_gradients() || (ends_step && reduces_in_backward()));
    if (gathers || reduces) {
      walk(pieces_of(chunk, forward), forward, gathers, reduces, ends_step);
    } else {
      run_layers({&chunk.whole, 1}, forward);
    }
    if (!(forward ? is_last : is_first)) send(forward);
  }

  bool gathers_in_forward() const { return run_.shards() > 1 && software_.overlap_parameters; }
  bool postpones_weights() const { return layout_.schedule == Schedule::kZeroBubble; }
  bool reduces_in_backward() const {
    return run_.data_ranks() > 1 && software_.overlap_gradients && !postpones_weights();
  }

  // A receive is posted at once, so a send never waits for its peer to get round to it.
  void receive(bool forward) {
    awaited_.push_back(add(collective(forward ? Slot::kForwardIn : Slot::kBackwardIn, {Op::kSend, stage_.boundary}),
                           forward ? Stream::kForwardIn : Stream::kBackwardIn, Part::kPipeline, {}));
    if (layout_.tp > 1 && !layout_.sequence_parallel) {
      on_main(collective(Slot::kTensor, {Op::kAllGather, stage_.boundary * layout_.tp}), Part::kPipeline);
    }
  }

  void send(bool forward) {
    const int step = add(collective(forward ? Slot::kForwardOut : Slot::kBackwardOut, {Op::kSend, stage_.boundary}),
                         forward ? Stream::kForwardOut : Stream::kBackwardOut, Part::kPipeline, here());
    // Megatron overlaps these in the interleaved schedule alone.
    if (!software_.overlap_pipeline || (layout_.vpp == 1 && !postpones_weights())) awaited_.push_back(step);
  }

  void walk(const std::vector<Piece>& pieces, bool forward, bool gathers, bool reduces, bool ends_step) {
    const bool prefetches = gathers && software_.overlap_parameters;
    const bool reduces_behind = reduces && software_.overlap_gradients;
    // Weights that stay whole need no room made for them, so their gathers wait for nothing.
    const auto fetch = [&](const Piece& of, int count) {
      return gather(of.layer->parameters, count, run_.shards_parameters() ? here() : Steps());
    };
    for (size_t i = 0; i < pieces.size(); ++i) {
      const int count = pieces[i].count;
      if (gathers && (i == 0 || !prefetches)) extend(awaited_, fetch(pieces[i], count));
      const Steps next = prefetches && i + 1 < pieces.size() ? fetch(pieces[i + 1], count) : Steps();
      if (reduces_behind && i > 0) reduce(pieces[i - 1].layer->parameters, count, ends_step);
      run_layers(pieces[i], forward);
      extend(awaited_, next);
      if (reduces && (!reduces_behind || i + 1 == pieces.size())) reduce(pieces[i].layer->parameters, count, ends_step);
      if (!reduces_behind) extend(awaited_, std::exchange(reductions_, {}));
    }
  }

  void run_layers(const Piece& piece, bool forward) {
    Steps copies;
    if (run_.offload.activations && piece.layer->kept_bytes > 0) {
      copies.push_back(copy(piece.layer->kept_bytes * piece.count, forward, here()));
    }
    run_pass(forward ? piece.layer->forward : piece.layer->backward, piece.count);
    extend(awaited_, copies);
  }

  void run_pass(const Pass& pass, int count) {
    Duration left = pass.compute - (postpones_weights() ? pass.weight_gradients : Duration());
    for (const Axis axis : kAxes) {
      int last = -1;
      for (const Exchange& exchange : pass.exchanges) {
        if (exchange.axis != axis || !exchange.overlapped) continue;
        Collective calls = collective(slot_of(axis), exchange.call, exchange.repeats * count);
        // Transformer Engine's user buffers bypass NCCL. What they cost the products is in those products' times.
        calls.holds_sms = axis != Axis::kTensor || !run_.pipelines_tensor_exchanges();
        last = add(calls, Stream::kOverlap, part_of(axis), last < 0 ? here() : Steps());
      }
      if (last < 0) continue;
      const Duration cover = std::min(left, pass.cover(axis));
      compute(cover * count);
      left -= cover;
      awaited_.push_back(last);
    }
    compute(left * count);

    // The host launches kernels while the GPU runs them or waits for a collective; only what it lacks shows.
    const Duration lag = software_.launch_time * pass.launches - pass.compute;
    const int host = lag > Duration() ? add(Compute{lag * count}, Stream::kHost, Part::kHost, here()) : -1;
    for (const Exchange& exchange : pass.exchanges) {
      if (exchange.overlapped) continue;
      on_main(collective(slot_of(exchange.axis), exchange.call, exchange.repeats * count), part_of(exchange.axis));
    }
    if (host >= 0) awaited_.push_back(host);
  }

  std::vector<Pool> pools_of(const Parameters& parameters) const {
    std::vector<Pool> pools;
    if (parameters.dense > 0) {
      pools.push_back(
          {parameters.dense, run_.shards(), run_.data_ranks() / run_.shards(), Slot::kShards, Slot::kReplicas});
    }
    if (parameters.expert > 0) {
      pools.push_back({parameters.expert, run_.expert_shards(), run_.data_ranks() / layout_.ep / run_.expert_shards(),
                       Slot::kExpertShards, Slot::kExpertReplicas});
    }
    return pools;
  }

  // The calls that move `bytes` for each of `count` layers: by units under ZeRO-3, and otherwise by buckets.
  Collective in_calls(Slot slot, Op op, double bytes, int count) const {
    const double bucket = software_.bucket.real();
    int64_t calls = int64_t{software_.units_per_layer} * count;
    if (!run_.shards_parameters()) {
      calls = bytes >= bucket ? checked_round(bytes / bucket) * count
                              : std::max<int64_t>(1, checked_round(bytes * count / bucket));
    }
    calls = std::min<int64_t>(calls, 1 << 30);
    const int value_bytes = static_cast<int>(op == Op::kAllGather ? run_.element_bytes() : run_.gradient_bytes());
    return collective(slot, {op, whole_bytes(bytes * count / calls), value_bytes}, static_cast<int>(calls));
  }

  int copy(double bytes, bool to_host, Steps after) {
    return add(HostCopy{whole_bytes(bytes), to_host}, to_host ? Stream::kToHost : Stream::kFromHost, Part::kOffload,
               std::move(after));
  }

  Steps gather(const Parameters& parameters, int count, const Steps& after) {
    Steps steps;
    for (const Pool& pool : pools_of(parameters)) {
      const double bytes = pool.parameters * run_.element_bytes();
      if (run_.offload.parameters) steps.push_back(copy(bytes * count / pool.shards, false, after));
      if (pool.shards > 1)
        steps.push_back(
            add(in_calls(pool.shard_slot, Op::kAllGather, bytes, count), Stream::kShards, Part::kData, after));
    }
    return steps;
  }

  // A layer's shards are summed, then the replicas of each shard, and then they may leave for the host. Over several
  // layers the three run side by side.
  void reduce(const Parameters& parameters, int count, bool ends_step) {
    for (const Pool& pool : pools_of(parameters)) {
      const double bytes = pool.parameters * run_.gradient_bytes();
      Steps after = here();
      const auto note = [&](int step) {
        reductions_.push_back(step);
        if (count == 1) after = {step};
      };
      if (pool.shards > 1)
        note(add(in_calls(pool.shard_slot, Op::kReduceScatter, bytes, count), Stream::kShards, Part::kData, after));
      if (pool.replicas > 1 && ends_step) {
        note(add(in_calls(pool.replica_slot, Op::kAllReduce, bytes / pool.shards, count), Stream::kReplicas,
                 Part::kData, after));
      }
      if (run_.offload.gradients || (run_.offload.updates_on_host() && ends_step))
        note(copy(bytes * count / pool.shards, true, after));
    }
  }

  void update() {
    label_ = "update";
    phase_ = Step::Phase::kOther;
    if (!run_.shards_gradients() && !reduces_in_backward()) reduce(stage_.parameters, 1, true);
    extend(awaited_, reductions_);
    if (stage_.tied_gradients > Bytes())
      on_main(collective(Slot::kTiedEmbedding, {Op::kAllReduce, stage_.tied_gradients}), Part::kPipeline);

    const double own = stage_.own_parameters(run_);
    if (run_.offload.gradients && !run_.offload.updates_on_host())
      on_main(HostCopy{whole_bytes(own * run_.gradient_bytes()), false}, Part::kOffload);
    on_main(Compute{stage_.update}, Part::kOptimizer);
    if (run_.offload.optimizer && !run_.offload.parameters)
      on_main(HostCopy{whole_bytes(own * run_.element_bytes()), false}, Part::kOffload);
    if (!run_.shards_parameters() && !gathers_in_forward()) extend(awaited_, gather(stage_.parameters, 1, here()));
  }

  const TrainingRun& run_;
  const Layout& layout_;
  const Software& software_;
  const Stage& stage_;
  Program program_;
  std::string label_;
  Step::Phase phase_ = Step::Phase::kOther;
  int last_main_ = -1;
  Steps awaited_;     // By the next step of the main stream.
  Steps reductions_;  // Awaited by the update.
};

}  // namespace

Program write_program(const TrainingRun& run, const Stage& stage, const Constants& constants) {
  return ProgramWriter(run, stage).write(constants.duration("software.step_overhead"));
}

}  // namespace gradwire
