#include "io/files.h"

#include <fmt/core.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <filesystem>
#include <fstream>
#include <system_error>

#include "sim/error.h"

namespace gradwire {
namespace {

constexpr size_t kLargestFile = size_t{1} << 30;

[[noreturn]] void fail(const char* action, const std::string& path, int code) {
  throw InputError(fmt::format("cannot {} {}: {}", action, path, std::generic_category().message(code)));
}

// Devices and pipes, such as /dev/stdout, must be written to and never replaced.
bool is_stream(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::is_other(path, ignored);
}

// Following a link first keeps it a link.
std::string target_of(const std::string& path) {
  std::error_code error;
  const std::filesystem::path resolved = std::filesystem::canonical(path, error);
  return error ? path : resolved.string();
}

std::string draft_of(const std::string& target) { return fmt::format("{}.{}.part", target, getpid()); }

void append_utf8(std::string& text, char32_t code) {
  if (code < 0x80) {
    text += static_cast<char>(code);
    return;
  }
  const int continuations = code < 0x800 ? 1 : (code < 0x10000 ? 2 : 3);
  text += static_cast<char>((0xff80 >> continuations) | (code >> (6 * continuations)));
  for (int i = continuations - 1; i >= 0; --i) text += static_cast<char>(0x80 | ((code >> (6 * i)) & 0x3f));
}

}  // namespace

std::ifstream open_file(const std::string& path) {
  std::error_code ignored;
  if (std::filesystem::is_directory(path, ignored)) fail("read", path, EISDIR);
  std::ifstream file(path, std::ios::binary);
  if (!file) fail("read", path, errno);
  return file;
}

std::string read_file(const std::string& path) {
  std::ifstream file = open_file(path);
  return read_all(file, path);
}

std::string read_all(std::istream& file, const std::string& path) {
  std::string text;
  std::array<char, 65536> block{};
  while (file.read(block.data(), block.size()) || file.gcount() > 0) {
    text.append(block.data(), file.gcount());
    if (text.size() > kLargestFile) throw InputError(fmt::format("{} is larger than the limit of 1 GiB", path));
  }
  return text;
}

void require_writable(const std::string& path) {
  if (is_stream(path)) return;
  std::error_code ignored;
  if (path.empty()) fail("write", "\"\"", ENOENT);
  if (std::filesystem::is_directory(path, ignored)) fail("write", path, EISDIR);
  const std::string draft = draft_of(target_of(path));
  if (std::filesystem::exists(path, ignored) && access(path.c_str(), W_OK) != 0) fail("write", path, errno);
  if (!std::ofstream(draft)) fail("write", path, errno);
  std::filesystem::remove(draft, ignored);
}

void write_file(const std::string& path, std::string_view text) {
  const std::string target = target_of(path);
  const bool in_place = is_stream(path);
  const std::string draft = in_place ? path : draft_of(target);
  std::ofstream file(draft, std::ios::binary);
  file << text;
  file.close();
  std::error_code error(file ? 0 : errno, std::generic_category());
  std::error_code ignored;
  if (const auto earlier = std::filesystem::status(target, ignored); std::filesystem::is_regular_file(earlier))
    std::filesystem::permissions(draft, earlier.permissions(), ignored);
  if (!error && !in_place) std::filesystem::rename(draft, target, error);
  if (!error) return;
  if (!in_place) std::filesystem::remove(draft, ignored);
  fail("write", path, error.value());
}

std::string to_utf8(std::string_view bytes) {
  if (bytes.starts_with("\xef\xbb\xbf")) return std::string(bytes.substr(3));
  const bool big_endian = bytes.starts_with("\xfe\xff");
  if (!big_endian && !bytes.starts_with("\xff\xfe")) return std::string(bytes);
  const auto unit_at = [&](size_t at) -> char32_t {
    const auto first = static_cast<unsigned char>(bytes[at]);
    const auto second = static_cast<unsigned char>(bytes[at + 1]);
    return big_endian ? first << 8 | second : second << 8 | first;
  };
  std::string text;
  for (size_t at = 2; at + 1 < bytes.size(); at += 2) {
    char32_t code = unit_at(at);
    if (code >> 10 == 0x36 && at + 3 < bytes.size()) {
      at += 2;
      code = 0x10000 + ((code & 0x3ff) << 10 | (unit_at(at) & 0x3ff));
    }
    append_utf8(text, code);
  }
  return text;
}

}  // namespace gradwire
