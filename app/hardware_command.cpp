#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "app/scenario_options.h"
#include "report/result.h"
#include "report/table.h"
#include "scenario/hardware.h"
#include "sim/error.h"

namespace gradwire {
namespace {

std::string slots_text(const Json& node) {
  std::vector<Row> rows{{"Device", "on", "PCIe", ""}};
  for (const auto& [key, label] : {std::pair("switches", "switch "), {"gpus", "GPU"}, {"nics", "NIC"}}) {
    for (const auto& slot : node[key].items()) {
      rows.push_back({label + slot.key(), slot.value()["on"],
                      fmt::format("{} x{}", slot.value()["pcie_gen"].dump(), slot.value()["lanes"].dump()),
                      slot.value().value("name", "")});
    }
  }
  return aligned(rows, "llll");
}

// As `nvidia-smi topo -m` prints it.
std::string paths_text(const Json& node) {
  std::vector<Row> rows{{""}};
  for (const auto& nic : node["nics"].items()) rows.front().push_back("NIC" + nic.key());
  for (const auto& gpu : node["gpus"].items()) {
    rows.front().insert(rows.front().begin() + std::ssize(rows), "GPU" + gpu.key());
    Row& row = rows.emplace_back(Row{"GPU" + gpu.key()});
    for (const char* key : {"to_gpus", "to_nics"}) {
      for (const Json& path : gpu.value()[key]) row.push_back(path);
    }
  }
  return aligned(rows, std::string(rows.front().size(), 'l'));
}

std::string hardware_text(const Json& hardware) {
  std::string text = fmt::format("# {} ({} switches, {} cables)\n", cluster_text(hardware["cluster"]),
                                 hardware["fabric"]["switches"].dump(), hardware["fabric"]["cables"].dump());
  for (const Json& node : hardware["nodes"]) text += '\n' + slots_text(node) + '\n' + paths_text(node);
  return text;
}

}  // namespace

Command hardware_command() {
  const auto run = [](const Arguments& arguments, Console& console) {
    const Json scenario = scenario_from(arguments, {{"cluster", Json::object()}});
    for (const auto& item : scenario.items()) {
      if (item.key() != "cluster") throw InputError(item.key() + ": only keys under cluster describe hardware");
    }
    const Json hardware = describe_hardware(scenario["cluster"]);
    print_result(
        hardware, [&] { return hardware_text(hardware); }, arguments, console);
    return 0;
  };
  std::vector<Option> options = cluster_options();
  std::erase_if(options, [](const Option& option) {
    return option.names == "--env" || (!option.key.empty() && !option.key.starts_with("cluster."));
  });
  return {"hardware", "Show how a cluster's node is wired, and what was assumed in reading its files", options, run};
}

}  // namespace gradwire
