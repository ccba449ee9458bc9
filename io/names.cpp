#include "io/names.h"

#include "models/transport/transports.h"

namespace gradwire {

Names names_of(Aggregation /*any*/) { return {"none", "switchml", "sharp"}; }
Names names_of(ContextMethod /*any*/) { return {"ring", "all-gather", "all-to-all"}; }
Names names_of(Dispatcher /*any*/) { return {"alltoall", "deepep", "hybridep"}; }
Names names_of(EngineKind /*any*/) { return {"flow", "chunk", "packet"}; }
Names names_of(FabricKind /*any*/) {
  return {"rail", "leaf-spine", "fat-tree", "dragonfly", "switch", "multi-plane", "explicit"};
}
Names names_of(LayoutKey /*any*/) {
  return {"global_batch", "micro_batch",       "tp",          "pp",  "vpp",         "cp", "ep", "sharding",
          "recompute",    "sequence_parallel", "shard_group", "etp", "across_sites"};
}
Names names_of(PriceBasis /*any*/) { return {"on-demand", "reserved", "owned"}; }
Names names_of(Recompute /*any*/) { return {"none", "selective", "full"}; }
Names names_of(Schedule /*any*/) { return {"1f1b", "zero-bubble", "dualpipe", "dualpipe-v"}; }
Names names_of(Sharding /*any*/) { return {"none", "zero1", "zero2", "zero3", "hybrid"}; }
Names names_of(SiteSplit /*any*/) { return {"pipeline", "data"}; }
Names names_of(SwitchChip /*any*/) { return {"tofino", "tofino2", "tofino3"}; }

Names names_of(Transport /*any*/) {
  Names names;
  for (int index = 0; index <= static_cast<int>(Transport::kFastSocket); ++index)
    names.emplace_back(name_of(static_cast<Transport>(index)));
  return names;
}

}  // namespace gradwire
