#pragma once

#include "scenario/context.h"
#include "scenario/fields.h"
#include "workloads/training/run.h"

namespace gradwire {

inline Names sharding_names() { return {"none", "zero1", "zero2", "zero3", "hybrid"}; }
inline Names recompute_names() { return {"none", "selective", "full"}; }
inline Names schedule_names() { return {"1f1b", "zero-bubble"}; }

struct TrainingSection {
  std::string model_name;
  TrainingRun run;  // Its layout is not checked yet.
  std::vector<GpuId> gpus;
  Framework framework = Framework::kMegatron;
  std::optional<int64_t> usual_batch;  // If the user gave no batch: the default, before it was rounded up to fit dp.
};

// The keys that say what is trained and how.
TrainingSection read_training(Fields& training, const Context& context);

}  // namespace gradwire
