#include "io/import/jobs/job.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "io/cluster_reader.h"
#include "io/fields.h"
#include "io/import/jobs/log_sentences.h"
#include "io/import/jobs/reading.h"
#include "sim/error.h"

namespace gradwire::jobs {
namespace {

// Readers need these as they go, since a batch or a degree may follow from them.
Settings with_given_keys(const JobFiles& files, std::optional<int64_t> usual_gpus) {
  Settings settings = files.settings;
  const Json training = files.given->value("training", Json::object());
  Fields fields(training, "training");
  for (const std::string key :
       {"gpus", "tp", "pp", "vpp", "cp", "ep", "etp", "seq_len", "micro_batch", "global_batch"}) {
    if (fields.has(key))
      settings.set("given." + key, {std::to_string(fields.integer(key, {1, 1 << 24}))}, {Source::kUser});
  }
  // A few keys of a shape only correct the files' own.
  const Json& model = fields.raw("model");
  if (model.is_string() || model.contains("from") || (model.contains("layers") && model.contains("hidden")))
    settings.set("given.model", {}, {Source::kUser});
  if (usual_gpus) settings.set("given.usual_gpus", {std::to_string(*usual_gpus)}, {Source::kUser});
  return settings;
}

std::string named_gpu(const Settings& settings) {
  if (settings.has({"log.gpu"})) return settings.text({"log.gpu"});
  for (const char* name : {"gres", "gpus_per_node", "gpus", "constraint"}) {
    const Setting* request = settings.find({name});
    if (request == nullptr || request->values.empty()) continue;
    if (std::string gpu = gpu_preset_in(request->values[0]); !gpu.empty()) return gpu;
  }
  return "";
}

// For its price.
std::string cloud_with(const std::string& gpu) {
  static const std::map<std::string, std::string> kClouds{
      {"a100-sxm-80gb", "cloud-a100"}, {"h100-sxm", "cloud-h100"}, {"h200", "cloud-h200"}, {"b200", "cloud-b200"}};
  return kClouds.contains(gpu) ? kClouds.at(gpu) : "";
}

// The user's cluster, or one that is made up around the GPU and the nodes that the files name.
Json cluster_for(Reading& job) {
  Json given = cluster_object(job.files.given->value("cluster", Json::object()));
  const std::string named = named_gpu(job.settings);
  const auto per_node = launched_gpus_per_node(job.settings);
  const bool spans_nodes = per_node && job.own_gpus.value_or(job.degree("gpus")) > *per_node;
  if (given.contains("from") || given.contains("groups") || given.contains("/node/topology"_json_pointer)) {
    const NodeSpec node = cluster_spec_of(given).groups.front().node;
    const auto model_of = [](const std::string& gpu) { return gpu.substr(0, gpu.find('-')); };
    if (!named.empty() && model_of(named) != model_of(node.gpu.name))
      job.warnings.push_back(
          {Warning::Code::kFinding,
           fmt::format("the job's files name the GPU {}, and the cluster has {}", named, node.gpu.name)});
    if (spans_nodes && *per_node != node.gpus)
      job.warnings.push_back(
          {Warning::Code::kFinding,
           fmt::format("the job starts {} ranks on a node, and the cluster's nodes are filled with {}; set "
                       "cluster.node.gpus if that is wrong",
                       *per_node, node.gpus)});
    return given;
  }
  const Json gpu = given.value("/node/gpu"_json_pointer, Json(named.empty() ? "h100-sxm" : named));
  const bool knows_gpu = !named.empty() || given.contains("/node/gpu"_json_pointer);
  if (!knows_gpu)
    job.assume("the job's files do not name the GPU, so it is taken for an H100; give --gpu or --cluster");
  Json cluster{{"node", {{"gpu", gpu}}}};
  if (spans_nodes) cluster["node"]["gpus"] = *per_node;
  merge_into(cluster, given);
  const std::string cloud = gpu.is_string() ? cloud_with(gpu) : "";
  if (!cloud.empty() && cluster["node"].value("gpus", Json(8)) == 8) {
    cluster["from"] = cloud;
    cluster["node"].erase("gpu");
  }
  if (knows_gpu && job.degree("gpus") > cluster_spec_of(cluster).groups.front().node.gpus &&
      !given.contains("transport"))
    job.assume(
        "the job's files do not describe the network, so it is the usual InfiniBand for this GPU; give --cluster");
  return cluster;
}

// cuBLAS multiplies bf16 on the 32-bit units of a GPU that has none for it.
void allow_emulated_bf16(Json& scenario, Reading& job) {
  Json& cluster = scenario["cluster"];
  const Gpu gpu = cluster_spec_of(cluster).groups.front().node.gpu;
  if (scenario["training"]["precision"] != "bf16" || gpu.peak(MathFormat::kBf16) > FlopRate() || !gpu.is_preset ||
      cluster.contains("groups"))
    return;
  cluster["node"]["gpu"] = {{"from", gpu.name}, {"tflops", {{"bf16", gpu.peak(MathFormat::kFp32).count() / 1e12}}}};
  job.warnings.push_back(
      {Warning::Code::kFinding,
       fmt::format("the {} has no bf16 units, so bf16 is simulated at its fp32 rate; fp16 would be far faster",
                   gpu.name)});
}

// Others name the devices of one real machine, or change nothing that is simulated.
Json nccl_variables(const Settings& settings) {
  Json env = Json::object();
  for (const char* name : {"NCCL_IB_DISABLE", "NCCL_P2P_DISABLE", "NCCL_ALGO", "NCCL_PROTO", "NCCL_NVLS_ENABLE",
                           "NCCL_MIN_NCHANNELS", "NCCL_MAX_NCHANNELS", "NCCL_NET_GDR_LEVEL"}) {
    const std::string key = "env." + lower_case(name);
    const Setting* setting = settings.find({key});
    if (setting == nullptr || setting->values.empty() || is_unresolved(setting->values[0])) continue;
    if (!key.ends_with("disable") || setting->values[0] != "0") env[name] = setting->values[0];
  }
  return env;
}

void read_environment(Reading& job) {
  const Settings& settings = job.settings;
  constexpr int64_t kFirstYear = 2018;
  if (const int64_t year = settings.count_if_known({"log.year"}).value_or(0);
      year >= kFirstYear && year < kCurrentSoftwareYear)
    job.training["software_year"] = year;
  const Setting* allocator = settings.find({"env.pytorch_cuda_alloc_conf", "env.pytorch_alloc_conf"});
  if (allocator != nullptr || settings.has({"script"}))
    job.software("expandable_segments") = allocator != nullptr && !allocator->values.empty() &&
                                          contains(allocator->values[0], "expandable_segments:True");
}

std::optional<double> measured_step(Reading& job) {
  const Speed& speed = job.files.speed;
  if (speed.readings == 0) return {};
  if (job.own_gpus && *job.own_gpus != job.degree("gpus")) {
    job.warnings.push_back(
        {Warning::Code::kNoEffect, fmt::format("the log is of {} GPUs, so its times are not used", *job.own_gpus)});
    return {};
  }
  if (speed.is_whole_run)
    job.assume("the measured step is the mean of the whole run, with its start, saves and evaluations");
  const double batch = job.training["global_batch"];
  double step_s = speed.step_s.value_or(batch / speed.samples_per_s.value_or(1));
  if (!speed.step_s && speed.tokens_per_s_per_gpu)
    step_s = batch * job.training["seq_len"].get<double>() / job.training["gpus"].get<double>() /
             *speed.tokens_per_s_per_gpu;
  constexpr Range kBelievable{1e-6, 1e6};
  if (std::isnan(step_s) || step_s < kBelievable.low || step_s > kBelievable.high)
    throw InputError(fmt::format("the log's step of {:g} s cannot be right; leave the log out", step_s));
  return step_s;
}

}  // namespace

ImportedJob import_job(const JobFiles& files, std::optional<int64_t> usual_gpus) {
  const Settings settings = with_given_keys(files, usual_gpus);
  Reading job{.files = files, .settings = settings, .warnings = files.warnings};
  read_environment(job);
  if (settings.has({"model_config"})) job.training["model"] = settings.find({"model_config"})->values.at(0);
  if (files.dialect == Dialect::kTorchtitan) {
    read_torchtitan(job);
  } else if (files.dialect < Dialect::kTorchtitan) {
    read_megatron(job);
  } else {
    read_trainer(job);
  }
  if (job.has_given_model()) job.training.erase("model");

  ImportedJob imported{.step_s = measured_step(job), .batch_grows = job.batch_grows};
  Json scenario{{"cluster", Json::object()}, {"training", job.training}};
  if (Json env = nccl_variables(settings); !env.empty()) scenario["nccl"]["env"] = std::move(env);
  merge_into(scenario, *files.given);
  scenario["cluster"] = cluster_for(job);
  allow_emulated_bf16(scenario, job);
  imported.scenario = std::make_shared<const Json>(std::move(scenario));
  imported.warnings = std::move(job.warnings);
  return imported;
}

}  // namespace gradwire::jobs
