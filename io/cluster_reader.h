#pragma once

#include "io/fields.h"
#include "scenario/cluster_description.h"

namespace gradwire {

// Reads a scenario's `cluster`. Without `cluster.nodes`, there are as many nodes as `gpus_wanted` takes.
ClusterDescription read_cluster(Fields& scenario, int gpus_wanted);

// The same from the object alone, for callers that need it before they have a scenario.
ClusterDescription cluster_of(const Json& cluster, int gpus_wanted = 0);
inline ClusterSpec cluster_spec_of(const Json& cluster, int gpus_wanted = 0) {
  return cluster_of(cluster, gpus_wanted).hardware();
}
// That object with all its defaults.
Json resolved_cluster(const Json& cluster);

// A name or a path in place of a cluster is short for its `from`.
Json cluster_object(const Json& written);

}  // namespace gradwire
