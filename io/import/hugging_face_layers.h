#pragma once

#include "io/import/hugging_face_config.h"

namespace gradwire {

// Works out which layer is of which kind. `shape` comes with every part that the file describes, and leaves with those
// that some layer uses, and with `dense_layers` and a `pattern` that place them.
void arrange_layers(HuggingFaceConfig& config, Json& shape);

// How many layers the file lists the kinds of; 0 if it has no such list.
int64_t listed_layer_count(HuggingFaceConfig& config);

}  // namespace gradwire
