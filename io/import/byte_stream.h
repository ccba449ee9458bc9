#pragma once

#include <cstdint>
#include <iosfwd>
#include <memory>
#include <string>
#include <string_view>

namespace gradwire {

// A file's bytes a block at a time, decompressed if they are gzip, so that a large trace is never held whole.
class ByteStream {
 public:
  ByteStream(std::istream& source, std::string origin);
  ByteStream(const ByteStream&) = delete;
  ~ByteStream();

  const std::string& origin() const { return origin_; }
  // What is buffered, which is at least `count` bytes unless the file ends first. Valid until the next peek.
  std::string_view peek(size_t count);
  void skip(size_t count) { position_ += count; }
  // All that is left, as UTF-8.
  std::string text();

  // Throws InputError, naming the file.
  [[noreturn]] void fail(const std::string& reason) const;

 private:
  std::string read_block();

  std::istream& source_;
  std::string origin_;
  std::unique_ptr<std::istream> gunzipped_;  // Null if the source is plain.
  std::string buffer_;
  size_t position_ = 0;
  uint64_t total_ = 0;
};

}  // namespace gradwire
