#include "io/catalog.h"
#include "io/embedded.h"
#include "sim/error.h"

namespace gradwire {

const Constants& default_constants() {
  static const Constants kConstants = [] {
    Constants::Table table;
    for (const EmbeddedConstant& entry : embedded_constants()) {
      if (!entry.value) continue;
      precondition(!entry.unit.empty() && !entry.status.empty() && !entry.source.empty(),
                   "a constant has a unit, a status and a source");
      table.emplace_back(entry.name, Constant{.value = *entry.value,
                                              .unit = entry.unit,
                                              .status = entry.status,
                                              .source = entry.source,
                                              .low = entry.low.value_or(*entry.value),
                                              .high = entry.high.value_or(*entry.value),
                                              .fitted_to = entry.fitted_to,
                                              .prior = entry.prior.value_or(*entry.value)});
    }
    return Constants(std::move(table));
  }();
  return kConstants;
}

const std::map<std::string, FormerConstant>& former_constants() {
  static const auto kFormer = [] {
    std::map<std::string, FormerConstant> former;
    for (const EmbeddedConstant& entry : embedded_constants()) {
      if (!entry.value) former[std::string(entry.name)] = {std::string(entry.renamed_to), std::string(entry.retired)};
    }
    return former;
  }();
  return kFormer;
}

}  // namespace gradwire
