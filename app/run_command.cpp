#include <nlohmann/json.hpp>

#include "app/progress.h"
#include "app/scenario_options.h"
#include "sim/error.h"
#include "studies/run.h"

namespace gradwire {

Command run_command() {
  const auto run = [](const Arguments& arguments, Console& console) {
    const std::string path = arguments.value("scenario");
    const Json scenario = scenario_from(arguments, load_scenario(path, console));
    try {
      const LaidOut laid_out = [&] {
        Progress progress(console, "choosing a layout");
        return with_missing_layout(scenario, {.on_progress = std::bind_front(&Progress::update, &progress)});
      }();
      return simulate_and_print(laid_out, arguments, console);
    } catch (const InputError& error) {
      throw error.within(path == "-" ? "standard input" : path);
    }
  };
  return {"run",
          "Simulate a scenario file",
          joined({{{"scenario", "A JSON file, or - for standard input"}},
                  override_options(),
                  output_options(Workloads::kAny)}),
          run,
          {"run examples/oracle-alltoall.json", "run examples/oracle-alltoall.json --set cluster.nodes=4 --json"},
          true};
}

}  // namespace gradwire
