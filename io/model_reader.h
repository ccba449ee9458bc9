#pragma once

#include <optional>
#include <string>
#include <vector>

#include "io/fields.h"
#include "sim/warning.h"
#include "workloads/training/run.h"

namespace gradwire {

// A model, with the settings that it was published with.
struct DescribedModel {
  std::string name;
  Model model;
  std::optional<int64_t> seq_len;
  std::optional<int64_t> global_batch;
  std::optional<int64_t> micro_batch;  // Set for those whose batch grows with the GPUs.
  std::optional<Precision> precision;
  Framework framework = Framework::kMegatron;
  Optimizer optimizer = Optimizer::kAdam;
};

// The key `model`: a preset's name, the path of a Hugging Face config.json, or a shape, which may start `from` either.
DescribedModel read_model(Fields& training, Warnings& warnings);

std::vector<DescribedModel> model_presets();

}  // namespace gradwire
