#pragma once

#include "io/json.h"
#include "scenario/timeline.h"

namespace gradwire {

// One rank of each stage, cut down to what a page can show: {"end_s", "ranks": [{"name", "rank", "tracks"}]}. A track
// is {"kind", "is_main", "spans": [[from, to, name]]}, in seconds.
Json timeline_picture(const Timeline& timeline, int ranks, int stages);

}  // namespace gradwire
