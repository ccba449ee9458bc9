#include "io/import/jobs/reading.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "io/catalog.h"
#include "io/model_reader.h"
#include "io/quantities.h"
#include "scenario/cluster_description.h"
#include "sim/error.h"
#include "workloads/training/shares.h"

namespace gradwire::jobs {
namespace {

std::optional<int64_t> launched_gpus(const Settings& settings) {
  if (const auto all = settings.count_if_known({"num_processes", "env.world_size"});
      all && !settings.has({"nproc_per_node"}))
    return all;
  const Settings::Names node_names{"nnodes", "num_nodes", "trainer.num_nodes", "nodes", "env.nnodes"};
  const auto per_node = launched_gpus_per_node(settings);
  auto nodes = settings.count_if_known(node_names);
  if (!nodes) nodes = settings.count_if_known({"nodes"});
  if (per_node && nodes) return *per_node * *nodes;
  if (settings.has({"ntasks"}) && !settings.has({"nproc_per_node"})) return settings.count_if_known({"ntasks"});
  // A launcher that is told of no other node starts one. NeMo's files leave the number to their launcher.
  const bool is_alone =
      !settings.has(node_names) && !settings.has({"hostfile"}) && settings.has({"script", "nproc_per_node"});
  return is_alone ? per_node : std::nullopt;
}

}  // namespace

void ask_for(const std::string& what, const std::string& flag) {
  throw InputError(fmt::format("the job's files do not tell {}; give {}", what, flag));
}

std::optional<int64_t> launched_gpus_per_node(const Settings& settings) {
  for (const char* name : {"log.gpus_per_node", "nproc_per_node", "num_gpus", "trainer.devices", "env.nproc_per_node",
                           "env.ngpu", "slurm.gpus_per_node", "ntasks_per_node"}) {
    if (const auto count = settings.count_if_known({name})) return count;
  }
  const Setting* devices = settings.find({"include", "env.cuda_visible_devices"});
  if (devices == nullptr || devices->values.empty() || is_unresolved(devices->values[0]) ||
      contains(devices->values[0], "@"))
    return {};
  return 1 + std::ranges::count(devices->values[0], ',');
}

std::string model_preset_for(std::string_view name) {
  std::string plain = simplified(trimmed(name, "/").substr(trimmed(name, "/").rfind('/') + 1));
  for (const auto& [written, preset] : {std::pair{"metallama", "llama"},
                                        {"llama3.1", "llama3"},
                                        {"llama3.3", "llama3"},
                                        {"qwen27", "qwen2.57"},
                                        {"deepseekr1", "deepseekv3"},
                                        {"gpt2xl", "gpt21.5b"}}) {
    if (plain.starts_with(written)) plain = preset + std::string(after(plain, written));
  }
  static const Json kModels = embedded_json("workloads/data/models.json");
  for (const std::string& preset : names_in(kModels)) {
    if (!plain.starts_with(simplified(preset))) continue;
    // Only endings that leave the shape as it is.
    const std::string_view ending = std::string_view(plain).substr(simplified(preset).size());
    const auto is_ending = [&](const char* word) { return ending.starts_with(word); };
    if (ending.empty() ||
        std::ranges::any_of(std::array{"instruct", "base", "hf", "chat", "it", "pt", "v0.", "17b"}, is_ending))
      return preset;
  }
  return plain == "gpt2" ? "gpt2-124m" : "";
}

int64_t Reading::take(const std::string& key, Settings::Names names, std::optional<int64_t> fallback) {
  const std::string given = "given." + key;
  names.insert(names.begin(), given);
  const std::optional<int64_t> value = settings.has(names) ? settings.count(names) : fallback;
  std::string flag = "--" + key;
  std::ranges::replace(flag, '_', '-');
  if (!value) ask_for("its " + key, flag);
  training[key] = *value;
  return *value;
}

int64_t Reading::take_gpus(std::optional<int64_t> implied) {
  own_gpus = settings.count_if_known({"log.world_size"});
  if (!own_gpus) own_gpus = implied ? implied : launched_gpus(settings);
  if (!own_gpus && !settings.has({"given.gpus", "given.usual_gpus"})) ask_for("the number of GPUs", "--gpus");
  const int64_t gpus = take("gpus", {}, own_gpus ? own_gpus : settings.count({"given.usual_gpus"}));
  if (gpus > kMostGpus) throw InputError(fmt::format("the job has {} GPUs, above the limit of {}", gpus, kMostGpus));
  return std::max<int64_t>(1, gpus / degree("tp") / degree("pp") / degree("cp"));
}

// Chunk v is on stage v mod pp.
void Reading::take_chunks(const std::vector<int>& layers_per_chunk) {
  const int layers = std::reduce(layers_per_chunk.begin(), layers_per_chunk.end());
  const int chunks = static_cast<int>(layers_per_chunk.size());
  const Model read = model();
  const auto* transformer = std::get_if<Transformer>(&read);
  const int predicting = transformer != nullptr ? static_cast<int>(transformer->mtp_layers.size()) : 0;
  // The simulator's own splits can say more than a number for each stage does.
  for (const bool counts_embeddings : {false, true}) {
    std::vector<int> usual = even_layers(layers + predicting, chunks, counts_embeddings);
    usual.back() -= predicting;
    if (usual.back() < 0) usual = even_layers(layers, chunks, counts_embeddings);
    if (usual != layers_per_chunk) continue;
    if (counts_embeddings) training["embeddings_count_as_layers"] = true;
    return;
  }
  std::vector<int> per_stage(std::min<int64_t>(degree("pp"), chunks));
  for (int chunk = 0; chunk < chunks; ++chunk) per_stage[chunk % per_stage.size()] += layers_per_chunk[chunk];
  training["layers_per_stage"] = per_stage;
}

void Reading::take_steps(std::optional<double> steps) {
  constexpr double kMostTokens = 1e15;  // More means that the job runs until it is stopped.
  const double tokens = steps.value_or(0) * training["global_batch"].get<double>() * training["seq_len"].get<double>();
  if (tokens >= 1 && tokens <= kMostTokens) training["tokens"] = tokens;
}

void Reading::offload(const char* what) {
  Json& list = training["offload"];
  if (std::ranges::find(list, Json(what)) == list.end()) list.push_back(what);
}

Model Reading::model() const {
  Json keys = Json::object();
  if (training.contains("model")) keys["model"] = training["model"];
  if (files.given->contains("/training/model"_json_pointer))
    merge_into(keys["model"], files.given->at("training")["model"]);
  Fields fields(keys, "training");
  Warnings repeated_later;
  return read_model(fields, repeated_later).model;
}

}  // namespace gradwire::jobs
