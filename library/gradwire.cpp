#include "gradwire/gradwire.h"

#include <nlohmann/json.hpp>

#include "scenario/simulate.h"
#include "sim/error.h"
#include "studies/run.h"

namespace gradwire {

std::string run(std::string_view scenario) {
  try {
    const Json result = simulate(with_missing_layout(parse_json(scenario, "the scenario")));
    return pretty_json(result);
  } catch (const InputError& error) {
    throw std::invalid_argument(error.what());
  }
}

}  // namespace gradwire
