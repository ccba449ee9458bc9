#include "scenario/formats/byte_stream.h"

#include <zlib.h>

#include <istream>
#include <utility>

#include "scenario/files.h"
#include "sim/error.h"

namespace gradwire {
namespace {

constexpr size_t kStreamBlock = size_t{1} << 16;
constexpr size_t kLargestStream = size_t{32} << 30;
constexpr size_t kLargestStreamText = size_t{256} << 20;
constexpr int kGzipWindow = 16 + MAX_WBITS;

}  // namespace

ByteStream::ByteStream(std::istream& source, std::string origin)
    : source_(source), origin_(std::move(origin)), buffer_(read_block()) {
  if (!buffer_.starts_with("\x1f\x8b")) return;
  compressed_ = std::exchange(buffer_, {});
  inflater_ = std::make_unique<z_stream>();
  if (inflateInit2(inflater_.get(), kGzipWindow) != Z_OK) throw std::bad_alloc();
  inflater_->next_in = reinterpret_cast<Bytef*>(compressed_.data());
  inflater_->avail_in = compressed_.size();
}

ByteStream::~ByteStream() {
  if (inflater_) inflateEnd(inflater_.get());
}

void ByteStream::fail(const std::string& reason) const { throw InputError(origin_ + ": " + reason); }

std::string ByteStream::read_block() {
  std::string block(kStreamBlock, '\0');
  source_.read(block.data(), std::ssize(block));
  if (source_.bad()) fail("it cannot be read");
  block.resize(source_.gcount());
  return block;
}

std::string ByteStream::inflate_block() {
  std::string block(kStreamBlock, '\0');
  inflater_->next_out = reinterpret_cast<Bytef*>(block.data());
  inflater_->avail_out = block.size();
  while (inflater_->avail_out > 0) {
    if (inflater_->avail_in == 0) {
      compressed_ = read_block();
      inflater_->next_in = reinterpret_cast<Bytef*>(compressed_.data());
      inflater_->avail_in = compressed_.size();
      if (compressed_.empty() && is_between_members_) break;
    }
    const int status = inflate(inflater_.get(), Z_NO_FLUSH);
    if (status == Z_BUF_ERROR) fail("the gzip data is cut short; copy or record the file again");
    if (status != Z_OK && status != Z_STREAM_END) fail("the gzip data is damaged; copy or record the file again");
    is_between_members_ = status == Z_STREAM_END;
    if (is_between_members_) inflateReset(inflater_.get());
  }
  block.resize(block.size() - inflater_->avail_out);
  return block;
}

std::string_view ByteStream::peek(size_t count) {
  while (buffer_.size() - position_ < count) {
    const std::string block = inflater_ ? inflate_block() : read_block();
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
