// The page has the browser decompress a file as it is dropped, so zlib is left out.
#include "io/import/gzip.h"

#include <istream>

#include "sim/error.h"

namespace gradwire {

std::unique_ptr<std::istream> gunzipped(std::istream& /*source*/, size_t /*block_size*/) {
  throw InputError("a file is compressed twice; decompress it first");
}

}  // namespace gradwire
