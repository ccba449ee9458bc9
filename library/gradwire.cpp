#include "gradwire/gradwire.h"

#include <nlohmann/json.hpp>

#include "io/result_writer.h"
#include "io/scenario_reader.h"
#include "scenario/simulate.h"
#include "sim/error.h"
#include "studies/run.h"

namespace gradwire {

std::string run(std::string_view scenario) {
  try {
    const Json written = with_missing_layout(parse_json(scenario, "the scenario"));
    return pretty_json(to_json(simulate(read_scenario(written))));
  } catch (const InputError& error) {
    throw std::invalid_argument(error.what());
  }
}

}  // namespace gradwire
