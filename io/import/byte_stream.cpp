#include "io/import/byte_stream.h"

#include <fmt/core.h>

#include <istream>
#include <utility>

#include "io/files.h"
#include "io/import/gzip.h"
#include "sim/error.h"

namespace gradwire {
namespace {

constexpr size_t kStreamBlock = size_t{1} << 16;
constexpr uint64_t kLargestStream = uint64_t{32} << 30;
constexpr size_t kLargestStreamText = size_t{256} << 20;

bool starts_as_gzip(std::istream& source) {
  if (source.peek() != 0x1f) return false;
  source.get();
  const bool is_gzip = source.peek() == 0x8b;
  source.clear();
  source.unget();
  return is_gzip;
}

}  // namespace

ByteStream::ByteStream(std::istream& source, std::string origin) : source_(source), origin_(std::move(origin)) {
  if (starts_as_gzip(source)) gunzipped_ = gunzipped(source, kStreamBlock);
}

ByteStream::~ByteStream() = default;

void ByteStream::fail(const std::string& reason) const { throw InputError(reason).within(origin_); }

std::string ByteStream::read_block() {
  std::istream& stream = gunzipped_ ? *gunzipped_ : source_;
  std::string block(kStreamBlock, '\0');
  stream.read(block.data(), std::ssize(block));
  if (source_.bad()) fail("it cannot be read");
  if (stream.bad())
    fail(fmt::format("the gzip data is {}; copy or record the file again",
                     source_.rdbuf()->sgetc() == EOF ? "cut short or damaged" : "damaged"));
  block.resize(stream.gcount());
  return block;
}

std::string_view ByteStream::peek(size_t count) {
  while (buffer_.size() - position_ < count) {
    const std::string block = read_block();
    if (block.empty()) break;
    total_ += block.size();
    if (total_ > kLargestStream) fail("it holds more than the limit of 32 GiB; record fewer steps");
    buffer_.erase(0, std::exchange(position_, 0));
    buffer_ += block;
  }
  return std::string_view(buffer_).substr(position_);
}

std::string ByteStream::text() {
  const std::string_view all = peek(kLargestStreamText + 1);
  if (all.size() > kLargestStreamText) fail("it holds more than the limit of 256 MiB for this format");
  skip(all.size());
  return to_utf8(all);
}

}  // namespace gradwire
