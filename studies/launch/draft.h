#pragma once

#include <fmt/format.h>

#include <set>

#include "studies/launch_settings.h"

namespace gradwire {

// What a framework's settings are written from.
struct LaunchJob {
  const TrainingRun& run;
  const std::optional<std::string>& model_name;
  const std::vector<int>& chunk_layers;  // By virtual stage.
  int sm_version = 0;                    // Of the oldest GPU.
};

// Settings as one framework's writer leaves them. Each of its rules stands beside the flag that it is about.
struct LaunchDraft {
  LaunchSettings settings;
  // The keys of `training.software` that the writer has dealt with. The others must have the defaults of `stock`.
  std::set<std::string_view> software_said;
  Framework stock = Framework::kMegatron;

  void add(std::string_view flag) { settings.flags.emplace_back(flag); }
  template <class Value>
  void add(std::string_view flag, const Value& value) {
    settings.flags.push_back(fmt::format("{} {}", flag, value));
  }
  void add_if(bool applies, std::string_view flag) {
    if (applies) add(flag);
  }
  void add_degree(std::string_view flag, int degree) {
    if (degree > 1) add(flag, degree);
  }

  void refused_if(bool applies, const char* key, std::string_view reason) {
    if (applies) settings.gaps.push_back({LaunchGap::Kind::kRefused, key, std::string(reason)});
  }
  void other_layout_if(bool applies, const char* key, std::string_view reason) {
    if (applies) settings.gaps.push_back({LaunchGap::Kind::kOtherLayout, key, std::string(reason)});
  }
  void unsaid_if(bool applies, const char* key, std::string_view reason) {
    if (applies) settings.gaps.push_back({LaunchGap::Kind::kUnsaid, key, std::string(reason)});
  }
};

LaunchDraft megatron_draft(const LaunchJob& job);
LaunchDraft torchtitan_draft(const LaunchJob& job);
// For DeepSpeed under the user's own script, and for Megatron-DeepSpeed.
LaunchDraft deepspeed_draft(const LaunchJob& job);

// Megatron-LM's flags for a model's shape.
void add_megatron_model(const Transformer& model, LaunchDraft& draft);

// The first of a model's mixers or feed-forward parts of this kind, or null.
template <class Part, class Slot>
const Part* first_part(const Transformer& model, Slot TransformerLayer::*slot) {
  for (const TransformerLayer& layer : model.decoder_layers) {
    if (const Part* part = std::get_if<Part>(&(layer.*slot))) return part;
  }
  return nullptr;
}

}  // namespace gradwire
