#include <nlohmann/json.hpp>

#include "app/scenario_options.h"
#include "io/cluster_reader.h"
#include "report/hardware.h"

namespace gradwire {

Command hardware_command() {
  const auto run = [](const Arguments& arguments, Console& console) {
    const Json scenario = scenario_from(arguments, {{"cluster", Json::object()}});
    for (const auto& item : scenario.items()) {
      if (item.key() != "cluster") throw InputError(item.key(), "only keys under cluster describe hardware");
    }
    const ClusterDescription cluster = cluster_of(scenario["cluster"]);
    print_result(hardware_json(cluster, resolved_cluster(scenario["cluster"])), hardware_text(cluster),
                 cluster.assumptions(), arguments, console);
    return 0;
  };
  std::vector<Option> options = cluster_options();
  std::erase_if(options, [](const Option& option) {
    return option.names == "--env" || (!option.key.empty() && !option.key.starts_with("cluster."));
  });
  return {"hardware",
          "Show how a cluster's node is wired, and what was assumed in reading its files",
          options,
          run,
          {"hardware --cluster aws-p4d", "hardware --topology examples/import/node.xml"}};
}

}  // namespace gradwire
