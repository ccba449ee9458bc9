#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "workloads/training/run.h"

namespace gradwire {

// The model is cut into virtual stages, and each pipeline stage holds some of them as its model chunks.
struct ChunkPlace {
  int virtual_stage = 0;  // Counted in the order in which a micro-batch meets them.
  // The stages that its input comes from and its output goes to. Gradients go the other way. There is
  // none at an end of the model, or where the neighbouring chunk is on this stage too.
  std::optional<int> previous_stage;
  std::optional<int> next_stage;
  int direction = 0;  // The chunks of a stage that have the same direction must have the same neighbours.
};

// One micro-batch's pass over one of a stage's model chunks.
struct ScheduledPass {
  // A schedule runs a backward pass either whole or as its two halves.
  enum class Kind { kForward, kBackward, kInputGradients, kWeightGradients };

  Kind kind = Kind::kForward;
  int model_chunk = 0;  // Index into the stage's chunks.
  int micro_batch = 0;  // Counted among those that go through this chunk.
  bool joins_next =
      false;  // A forward pass that runs with the next, a backward one, so each hides the other's transfers.

  bool frees_activations() const { return kind == Kind::kBackward || kind == Kind::kWeightGradients; }
};

// The least that one micro-batch takes over a stage's first model chunk, on one kind of GPU.
struct FirstChunkSeconds {
  int stage = 0;
  double forward = 0;
  double backward = 0;
};

// All that is known of a pipeline schedule. Nothing else asks which one it has.
class PipelineSchedule {
 public:
  virtual ~PipelineSchedule() = default;

  // Why it cannot run this layout. The other functions need there to be no reason.
  virtual std::optional<LayoutRefusal> refusal(const TrainingRun& run) const = 0;

  virtual int virtual_stages() const = 0;
  // How many stages hold each virtual stage. If two, they lie equally far from the pipeline's ends.
  virtual int copies() const { return 1; }
  // How many ways micro-batches travel along the pipeline.
  virtual int directions() const = 0;
  // In the order in which work first reaches them.
  virtual std::vector<ChunkPlace> chunks_on(int stage) const = 0;
  // Of a step's micro-batches, those that go through any one chunk.
  virtual int micro_batches_per_chunk(int micro_batches) const = 0;
  // A stage's work for a step, in order.
  virtual std::vector<ScheduledPass> passes(int stage, int micro_batches) const = 0;

  virtual bool defers_weight_gradients() const = 0;
  // Whether a stage can go on while it sends, given software that lets it.
  virtual bool can_overlap_sends() const = 0;

  // A step no longer than this one that has as many micro-batches in flight at its fullest.
  virtual int micro_batches_to_peak(int micro_batches) const = 0;
  // An even number, after which each further micro-batch adds about the same time; none if that is not known.
  virtual std::optional<int> micro_batches_to_settle() const = 0;
  // For each stage, the least time that it must be idle. `first_chunks` has an entry or more for every stage.
  virtual std::vector<double> least_bubbles(std::span<const FirstChunkSeconds> first_chunks) const = 0;
};

std::unique_ptr<const PipelineSchedule> schedule_of(const Layout& layout);
// The same, with passes joined where the run overlaps its experts' transfers. That needs about as much memory: the
// backward pass frees a layer for each that the forward pass fills.
std::unique_ptr<const PipelineSchedule> schedule_of(const TrainingRun& run);

}  // namespace gradwire
