#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "app/scenario_options.h"
#include "io/catalog.h"
#include "io/cluster_reader.h"
#include "io/model_reader.h"
#include "io/names.h"
#include "io/node_reader.h"
#include "report/table.h"
#include "report/wording.h"

namespace gradwire {
namespace {

std::string clusters_text() {
  std::vector<Row> rows{{"Clusters", "GPUs", "network", "USD/GPU-hour", "USD/node-hour", ""}};
  for (const auto& [name, preset] : cluster_presets().items()) {
    const ClusterSpec spec = cluster_spec_of(preset);
    const NodeGroup& group = spec.groups.front();
    rows.push_back(
        {"  " + name, fmt::format("{} x {}", group.node.gpus, group.node.gpu.name),
         fmt::format("{} x {:g} Gb/s {}", group.node.nics, group.node.nic_rate / gigabits_per_second(1),
                     spelling(spec.transport)),
         group.price_per_node_hour ? fmt::format("{:.2f}", group.price_per_node_hour->count() / group.node.gpus) : "-",
         group.price_per_node_hour ? fmt::format("{:.2f}", group.price_per_node_hour->count()) : "-",
         preset.value("description", "") +
             (preset.contains("price_source") ? "; price from " + preset.value("price_source", "") : "")});
  }
  return aligned(rows, "lllrrl");
}

std::string gpus_text() {
  std::vector<Row> rows{{"GPUs", "16-bit TFLOP/s", "memory", "HBM GB/s", "NVLink GB/s each way"}};
  for (const std::string& name : names_in(gpu_presets())) {
    const Gpu gpu = cluster_spec_of({{"node", {{"gpu", name}}}}).groups.front().node.gpu;
    rows.push_back({"  " + name, fmt::format("{:g}", gpu.peak(MathFormat::kFp16).count() / 1e12), to_string(gpu.memory),
                    fmt::format("{:g}", in_gigabytes_per_second(gpu.memory_rate)),
                    fmt::format("{:g}", in_gigabytes_per_second(gpu.nvlink_rate * gpu.nvlinks))});
  }
  return aligned(rows, "lrrrr");
}

std::string models_text() {
  std::vector<Row> rows{{"Models", "parameters", "sequence", "batch"}};
  for (const DescribedModel& model : model_presets()) {
    rows.push_back({"  " + model.name, count_text(parameter_count(model.model)),
                    model.seq_len ? std::to_string(*model.seq_len) : "-",
                    model.global_batch ? std::to_string(*model.global_batch)
                                       : fmt::format("{} a GPU", model.micro_batch.value_or(1))});
  }
  return aligned(rows, "lrrr");
}

}  // namespace

Command list_command() {
  const auto run = [](const Arguments& arguments, Console& console) {
    Json all{{"clusters", cluster_presets()},
             {"gpus", Json::object()},
             {"models", embedded_json("workloads/data/models.json")}};
    for (const auto& [name, gpu] : gpu_presets().items())
      all["gpus"][name] = with_base(gpu, gpu_presets(), {.key = name}, false);
    print_result(all, clusters_text() + '\n' + gpus_text() + '\n' + models_text(), {}, arguments, console);
    return 0;
  };
  return {"list",
          "Show the built-in clusters, GPUs and models",
          {{"--json", "Print one JSON document, with sources", Option::Kind::kFlag}},
          run,
          {"list"}};
}

}  // namespace gradwire
