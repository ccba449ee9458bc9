#pragma once

#include <map>
#include <string>
#include <string_view>

#include "io/import/byte_stream.h"
#include "workloads/trace.h"

// Readers of other tools' traces. Each throws InputError, naming the file.
namespace gradwire {

inline constexpr int kMostTraceRanks = 1 << 20;
// In microseconds: ten days, of a span or of all times added.
inline constexpr double kLongestTrace = 864e9;

// Tells the format from the content. `gpus` is the size that the job is wanted at, or 0 for its own.
RankTrace read_trace(std::istream& source, const std::string& origin, int gpus);

RankTrace read_kineto(ByteStream& stream);
RankTrace read_chakra(ByteStream& stream);
RankTrace read_aicb(std::string_view text, const std::string& origin, int gpus);

// Numbers the distinct groups of a trace.
class GroupNumbers {
 public:
  explicit GroupNumbers(RankTrace& trace) : trace_(trace) {}

  int number_of(const TraceGroup& group);

 private:
  RankTrace& trace_;
  std::map<TraceGroup, int> numbers_;
  size_t members_ = 0;
};

// The whole numbers in a text such as "[0, 8, 16]". Empty if one of them cannot be a rank.
std::vector<int> ranks_in(std::string_view text);

}  // namespace gradwire
