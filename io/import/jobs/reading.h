#pragma once

#include <nlohmann/json.hpp>

#include "io/import/jobs/job.h"

// What the readers of each framework's settings share.
namespace gradwire::jobs {

// One job on its way from its settings to a scenario's `training`.
struct Reading {
  const JobFiles& files;
  const Settings& settings;
  Json training = Json::object();
  Warnings warnings;
  std::optional<int64_t> own_gpus;  // As the files have it.
  bool batch_grows = false;

  Json& software(const char* key) { return training["software"][key]; }
  int64_t degree(const char* key) const { return training.value(key, int64_t{1}); }
  void assume(std::string text) { warnings.push_back({Warning::Code::kAssumed, std::move(text)}); }
  void approximate(std::string text) { warnings.push_back({Warning::Code::kApproximated, std::move(text)}); }

  // Sets a whole-number key from the user's flag, or else the first of these settings, or else `fallback`. With none
  // of them it asks for the flag.
  int64_t take(const std::string& key, Settings::Names names, std::optional<int64_t> fallback);
  // Sets the GPUs and returns the data-parallel degree. `implied` is what the framework's own settings need.
  int64_t take_gpus(std::optional<int64_t> implied);
  void take_chunks(const std::vector<int>& layers_per_chunk);
  void take_steps(std::optional<double> steps);
  void offload(const char* what);
  bool has_given_model() const { return settings.has({"given.model"}); }
  // Of the model as it has been set, or as the user gave it.
  Model model() const;
};

// Throws InputError, asking for a flag.
[[noreturn]] void ask_for(const std::string& what, const std::string& flag);
// Of one node, as the launcher has it.
std::optional<int64_t> launched_gpus_per_node(const Settings& settings);
// A preset for a name such as "meta-llama/Llama-3.1-8B-Instruct"; empty if there is none.
std::string model_preset_for(std::string_view name);
// Megatron's lists and layouts, in which "(ab)*2" and "[ab]*2" stand for "abab".
std::string expand_repeats(std::string_view written, const Setting& setting);

void read_megatron(Reading& job);
void read_megatron_model(Reading& job);
void read_torchtitan(Reading& job);
void read_trainer(Reading& job);
// DeepSpeed's JSON, under whichever program calls it. Returns false if the job does not use DeepSpeed.
bool read_deepspeed(Reading& job);

}  // namespace gradwire::jobs
