#include "report/measured_run.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

namespace gradwire {

Json run_json(const std::string& log, const RunShape& shape) {
  return {{"log", log}, {"op", name_of(shape.op)}, {"ranks", shape.ranks}, {"nodes", shape.nodes}};
}

std::string shape_text(const RunShape& shape) {
  return fmt::format("{}, {} ranks on {} node{}", name_of(shape.op), shape.ranks, shape.nodes,
                     shape.nodes == 1 ? "" : "s");
}

}  // namespace gradwire
