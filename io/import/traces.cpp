#include "io/import/traces.h"

#include <algorithm>
#include <charconv>
#include <sstream>

#include "sim/error.h"

namespace gradwire {
namespace {

constexpr size_t kSniffedBytes = 256;
constexpr size_t kMostGroupMembers = 50'000'000;

}  // namespace

RankTrace read_trace(std::istream& source, const std::string& origin, int gpus) {
  ByteStream stream(source, origin);
  std::string_view head = stream.peek(kSniffedBytes).substr(0, kSniffedBytes);
  if (head.starts_with("\xff\xfe") || head.starts_with("\xfe\xff")) {
    const std::string text = stream.text();
    std::istringstream converted(text);
    return read_trace(converted, origin, gpus);
  }
  if (head.starts_with("\xef\xbb\xbf")) {
    stream.skip(3);
    head.remove_prefix(3);
  }
  if (head.empty()) stream.fail("the file is empty");
  // A Chakra file begins with a length, which can be any character, but control characters soon follow.
  if (std::ranges::any_of(head.substr(0, 32),
                          [](unsigned char c) { return c < '\t' || (c > '\r' && c < ' ' && c != '\x1b'); }))
    return read_chakra(stream);
  const size_t first = head.find_first_not_of(" \t\r\n");
  if (first == std::string_view::npos || std::string_view("{[/").find(head[first]) != std::string_view::npos)
    return read_kineto(stream);
  return read_aicb(stream.text(), origin, gpus);
}

int GroupNumbers::number_of(const TraceGroup& group) {
  const auto [entry, is_new] = numbers_.try_emplace(group, trace_.groups.size());
  if (!is_new) return entry->second;
  members_ += group.ranks.size();
  if (members_ > kMostGroupMembers)
    throw InputError(trace_.origin + ": its groups have more members in all than the limit of 50 million");
  trace_.groups.push_back(group);
  return entry->second;
}

std::vector<int> ranks_in(std::string_view text) {
  std::vector<int> ranks;
  for (size_t at = 0; (at = text.find_first_of("-0123456789", at)) != std::string_view::npos;) {
    int rank = 0;
    const auto [end, error] = std::from_chars(text.data() + at, text.data() + text.size(), rank);
    if (error != std::errc() || rank < 0 || rank >= kMostTraceRanks) return {};
    ranks.push_back(rank);
    at = end - text.data();
  }
  return ranks;
}

}  // namespace gradwire
