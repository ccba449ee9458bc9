#pragma once

#include <cstddef>
#include <iosfwd>
#include <memory>

namespace gradwire {

// A stream of what `source` holds compressed. It goes bad if the data is damaged.
std::unique_ptr<std::istream> gunzipped(std::istream& source, size_t block_size);

}  // namespace gradwire
