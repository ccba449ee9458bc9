#include "io/import/json_records.h"

#include <fmt/core.h>

#include <array>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>

namespace gradwire {
namespace {

constexpr size_t kLongestJsonToken = size_t{16} << 20;
constexpr size_t kDeepestRecordNesting = 64;
constexpr size_t kMostRecordMembers = 10'000;

// The stream's bytes for the parser. Profilers write names as they come, so what JSON forbids in them is replaced.
struct JsonBytes {
  ByteStream& stream;
  std::string_view block;
  size_t at = 0;
  size_t since_token = 0;  // The parser keeps all that it has read since the last text or number.

  bool is_done() {
    if (at < block.size()) return false;
    stream.skip(at);
    since_token += at;
    if (since_token > kLongestJsonToken) stream.fail("it holds a value longer than the limit of 16 MiB");
    block = stream.peek(1);
    at = 0;
    return block.empty();
  }
};

struct JsonByteIterator {
  using iterator_category = std::input_iterator_tag;
  using value_type = char;
  using difference_type = std::ptrdiff_t;
  using pointer = const char*;
  using reference = char;

  JsonBytes* bytes;

  char operator*() const {
    const auto byte = static_cast<unsigned char>(bytes->block[bytes->at]);
    if (byte >= ' ') return byte < 0x80 ? static_cast<char>(byte) : '?';
    return byte == '\n' ? '\n' : (byte == 0 ? '?' : ' ');
  }
  JsonByteIterator& operator++() {
    ++bytes->at;
    return *this;
  }
  bool operator==(const JsonByteIterator& /*end*/) const { return bytes->is_done(); }
};

}  // namespace

// Follows nlohmann's SAX interface.
class RecordSplitter {
 public:
  RecordSplitter(ByteStream& stream, const RecordVisitor& visit) : bytes_{stream}, visit_(visit) {}

  void run() {
    nlohmann::json::sax_parse(JsonByteIterator{&bytes_}, JsonByteIterator{&bytes_}, this,
                              nlohmann::json::input_format_t::json, true, true);
    visit_(".", records_[0]);
  }

  static bool null() { return true; }
  static bool boolean(bool /*value*/) { return true; }
  static bool binary(nlohmann::json::binary_t& /*value*/) { return true; }
  bool number_integer(int64_t value) { return add_number(static_cast<double>(value)); }
  bool number_unsigned(uint64_t value) { return add_number(static_cast<double>(value)); }
  bool number_float(double value, const std::string& /*text*/) { return add_number(value); }
  bool string(const std::string& value) {
    bytes_.since_token = 0;
    if (is_in_object()) member().text = value;
    return true;
  }
  bool key(const std::string& name) {
    bytes_.since_token = 0;
    JsonRecord& record = records_[record_depth_ > 0 ? 1 : 0];
    record.size_ = std::min(record.size_ + 1, kMostRecordMembers);
    if (record.members_.size() < record.size_) record.members_.emplace_back();
    member().key = name;
    member().text.clear();
    member().number.reset();
    return true;
  }
  bool start_object(size_t /*size*/) {
    if (record_depth_ == 0 && !open_.empty() && !is_in_object()) {
      record_depth_ = open_.size();
      records_[1].size_ = 0;
    }
    return open('{');
  }
  bool end_object() {
    open_.pop_back();
    if (record_depth_ == 0 || open_.size() != record_depth_) return true;
    record_depth_ = 0;
    visit_(records_[0].size_ == 0 ? "" : std::string_view(member().key), records_[1]);
    return true;
  }
  bool start_array(size_t /*size*/) { return open('['); }
  bool end_array() {
    open_.pop_back();
    return true;
  }
  bool parse_error(size_t /*position*/, const std::string& /*token*/, const nlohmann::json::exception& error) {
    const std::string_view message = error.what();
    if (bytes_.is_done()) bytes_.stream.fail("the JSON is cut short; copy or record the file again");
    bytes_.stream.fail(fmt::format("not valid JSON: {}", message.substr(message.find("] ") + 2, 200)));
  }

 private:
  bool is_in_object() const { return open_.ends_with('{'); }
  JsonRecord::Member& member() {
    JsonRecord& record = records_[record_depth_ > 0 ? 1 : 0];
    return record.members_[record.size_ - 1];
  }
  bool open(char bracket) {
    if (open_.size() == kDeepestRecordNesting) bytes_.stream.fail("it is nested deeper than the limit of 64");
    open_ += bracket;
    return true;
  }
  bool add_number(double value) {
    bytes_.since_token = 0;
    if (is_in_object()) {
      member().number = value;
    } else if (open_.ends_with("{[") && member().text.size() < kLongestJsonToken) {
      member().text += fmt::format("{} ", value);
    }
    return true;
  }

  JsonBytes bytes_;
  const RecordVisitor& visit_;
  std::string open_;                   // The brackets around the parser's place.
  size_t record_depth_ = 0;            // Where the current record began, or 0 outside any.
  std::array<JsonRecord, 2> records_;  // What is outside the lists, and the current record.
};

const JsonRecord::Member* JsonRecord::find(std::string_view key) const {
  for (size_t index = 0; index < size_; ++index) {
    if (members_[index].key == key) return &members_[index];
  }
  return nullptr;
}

std::string_view JsonRecord::text(std::string_view key) const {
  const Member* member = find(key);
  return member == nullptr ? "" : std::string_view(member->text);
}

std::optional<double> JsonRecord::number(std::string_view key) const {
  const Member* member = find(key);
  if (member == nullptr) return std::nullopt;
  if (member->number) return member->number;
  double value = 0;
  const char* last = member->text.data() + member->text.size();
  const auto [end, error] = std::from_chars(member->text.data(), last, value);
  return error == std::errc() && end == last && std::isfinite(value) ? std::optional(value) : std::nullopt;
}

void read_json_records(ByteStream& stream, const RecordVisitor& visit) { RecordSplitter(stream, visit).run(); }

}  // namespace gradwire
