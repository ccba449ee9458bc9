#pragma once

#include "scenario/json.h"

// What a report draws, cut down to what a page can show however large the cluster is.
namespace gradwire {

// From a result with `links`: {"nodes", "busiest": a link or null, "tiers": [{"name", "rows"}]}, top tier first. A row
// is a list of cells [from node, to node, highest utilisation, mean utilisation, links, name of the busiest].
Json fabric_picture(const Json& result);

// From a Perfetto trace, one rank of each stage: {"end_s", "ranks": [{"name", "rank", "tracks"}]}. A track is
// {"kind", "is_main", "spans": [[from, to, name]]}, in seconds.
Json timeline_picture(const Json& trace, int ranks, int stages);

// The built-in measurements of a result's collective on the same kind and number of nodes:
// [{"name", "points": [[bytes, seconds, bus bandwidth in GB/s]]}].
Json published_runs(const Json& result);

}  // namespace gradwire
