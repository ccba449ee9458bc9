#include "io/import/gzip.h"

#include <boost/iostreams/filter/gzip.hpp>
#include <boost/iostreams/filtering_stream.hpp>

namespace gradwire {

std::unique_ptr<std::istream> gunzipped(std::istream& source, size_t block_size) {
  const auto block = static_cast<std::streamsize>(block_size);
  auto filtered = std::make_unique<boost::iostreams::filtering_istream>();
  filtered->push(boost::iostreams::gzip_decompressor(boost::iostreams::gzip::default_window_bits, block), block);
  filtered->push(source, block);
  return filtered;
}

}  // namespace gradwire
