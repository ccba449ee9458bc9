#pragma once

#include <string>

#include "io/fields.h"
#include "scenario/scenario.h"

namespace gradwire {

// How scenarios and results spell each enumeration. The argument only chooses the overload.
Names names_of(Aggregation);
Names names_of(ContextMethod);
Names names_of(CudaGraphs);
Names names_of(Dispatcher);
Names names_of(EngineKind);
Names names_of(FabricKind);
Names names_of(Framework);
Names names_of(LayoutKey);
Names names_of(Optimizer);
Names names_of(OptimizerState);
Names names_of(Precision);
Names names_of(PriceBasis);
Names names_of(Recompute);
Names names_of(Schedule);
Names names_of(Sharding);
Names names_of(SiteSplit);
Names names_of(SwitchChip);
Names names_of(Transport);
Names names_of(Weights);

template <class Enum>
Enum read_choice(Fields& fields, std::string_view key, std::optional<std::type_identity_t<Enum>> fallback = {}) {
  return fields.choice<Enum>(key, names_of(Enum()), fallback);
}

template <class Enum>
std::string spelling(Enum value) {
  return names_of(value).at(static_cast<size_t>(value));
}

}  // namespace gradwire
