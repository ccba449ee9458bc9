#include "studies/what_if.h"

#include <nlohmann/json.hpp>

#include "models/transport/transports.h"

namespace gradwire {

bool applies_to(WhatIf change, const Scenario& scenario) {
  const ClusterSpec& spec = scenario.cluster.spec;
  const NodeSpec& node = spec.groups.front().node;
  const bool has_open_nics = spec.groups.size() == 1 && !node.wiring && spec.fabric.kind != FabricKind::kExplicit;
  switch (change) {
    case WhatIf::kSmallerBatch: {
      const TrainingRun& run = scenario.training().run;
      return run.micro_batches() % 2 == 0 || run.layout.micro_batch % 2 == 0;
    }
    case WhatIf::kLessOverlap: return true;
    case WhatIf::kSlowerTcp: return is_kernel_tcp(spec.transport);
    case WhatIf::kMoreNics: break;
  }
  return has_open_nics && node.nics > 0 && node.nics < node.gpus;
}

Json with_change(WhatIf change, Json written, const Scenario& scenario) {
  if (!applies_to(change, scenario)) return written;
  const TrainingRun& run = scenario.training().run;
  const NodeSpec& node = scenario.cluster.spec.groups.front().node;
  switch (change) {
    case WhatIf::kSmallerBatch:
      written["training"]["global_batch"] = run.global_batch / 2;
      if (run.micro_batches() % 2 != 0) written["training"]["micro_batch"] = run.layout.micro_batch / 2;
      break;
    case WhatIf::kLessOverlap:
      for (const char* key : {"overlap_gradients", "overlap_parameters", "overlap_pipeline"})
        written["training"]["software"][key] = false;
      break;
    case WhatIf::kSlowerTcp: written["cluster"]["constants"]["socket.efficiency"] = kSlowTcpShare; break;
    case WhatIf::kMoreNics: written["cluster"]["node"]["nics"] = 2 * node.nics; break;
  }
  return written;
}

}  // namespace gradwire
