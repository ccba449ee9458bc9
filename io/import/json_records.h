#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "io/import/byte_stream.h"

namespace gradwire {

// The plain values of a JSON object and of the objects in it, by their own keys. A list of numbers reads as text.
class JsonRecord {
 public:
  // Empty if there is none.
  std::string_view text(std::string_view key) const;
  // Digits in quotes count too.
  std::optional<double> number(std::string_view key) const;

 private:
  friend class RecordSplitter;

  struct Member {
    std::string key;
    std::string text;
    std::optional<double> number;
  };

  const Member* find(std::string_view key) const;

  std::vector<Member> members_;  // Reused from record to record, so only the first `size_` count.
  size_t size_ = 0;
};

// Gets a record and the key of the list that it is in: "" for a list that is the whole document, and "." for the
// record of all that is in no list of objects, which comes last.
using RecordVisitor = std::function<void(std::string_view list, const JsonRecord&)>;

// Reads a JSON document of any size in constant memory, as one record for each object in a list.
void read_json_records(ByteStream& stream, const RecordVisitor& visit);

}  // namespace gradwire
