#include "gradwire/gradwire.h"

#include <nlohmann/json.hpp>

#include "io/result_writer.h"
#include "scenario/simulate.h"
#include "sim/error.h"
#include "studies/run.h"

namespace gradwire {

std::string run(std::string_view scenario) {
  try {
    return pretty_json(to_json(simulate(with_missing_layout(parse_json(scenario, "the scenario")))));
  } catch (const InputError& error) {
    throw std::invalid_argument(error.what());
  }
}

}  // namespace gradwire
