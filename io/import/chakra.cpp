#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <queue>
#include <unordered_map>
#include <utility>

#include "io/import/traces.h"

namespace gradwire {
namespace {

constexpr size_t kLargestChakraRecord = size_t{64} << 20;
constexpr size_t kLongestVarint = 10;
// Only to decide the order of operations, where a call has no recorded time: 25 GB/s.
constexpr double kNominalBytesPerMicrosecond = 25e3;

// One field after another of a message in protobuf's wire format.
class WireMessage {
 public:
  WireMessage(std::string_view whole, const ByteStream& file) : rest_(whole), file_(file) {}

  bool is_done() const { return rest_.empty(); }
  size_t bytes_left() const { return rest_.size(); }

  uint64_t varint() {
    uint64_t result = 0;
    for (size_t index = 0; index < kLongestVarint; ++index) {
      const auto byte = static_cast<unsigned char>(take(1).front());
      result |= uint64_t{byte & 0x7fU} << (7 * index);
      if (byte < 0x80) return result;
    }
    fail();
  }

  // Reads a field into `field`, and `number` or `bytes`.
  bool next() {
    if (is_done()) return false;
    const uint64_t key = varint();
    field = key >> 3;
    number = 0;
    bytes = {};
    is_number = (key & 7) != 2;
    if ((key & 7) == 0) {
      number = varint();
    } else if (!is_number) {
      bytes = take(varint());
    } else if ((key & 3) == 1) {
      const std::string_view fixed = take((key & 7) == 1 ? 8 : 4);
      for (size_t at = fixed.size(); at-- > 0;) number = number << 8 | static_cast<unsigned char>(fixed[at]);
    } else {
      fail();
    }
    return true;
  }

  uint64_t field = 0;
  bool is_number = false;
  uint64_t number = 0;
  std::string_view bytes;

 private:
  [[noreturn]] void fail() const { file_.fail("it is not text, and is damaged or no Chakra trace"); }
  std::string_view take(size_t count) {
    if (count > rest_.size()) fail();
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  std::string_view rest_;
  const ByteStream& file_;
};

enum ChakraType { kMetadataNode = 1, kSendNode = 5, kReceiveNode = 6, kCollectiveNode = 7 };

// Its views last until the next record is read.
struct ChakraRecord {
  uint64_t id = 0;
  std::string_view name;
  uint64_t type = 0;
  std::vector<uint64_t> dependencies;
  uint64_t microseconds = 0;
  std::string_view inputs;
  std::map<std::string_view, int64_t> numbers;
  std::string group;

  std::optional<int64_t> number(std::string_view attribute) const {
    const auto found = numbers.find(attribute);
    return found == numbers.end() ? std::nullopt : std::optional(found->second);
  }
};

// The value that follows `key` in JSON or in Python's spelling of it, up to a comma or the end of a list.
std::string_view value_after(std::string_view text, std::string_view key, const char* ends) {
  const size_t start = text.find(':', text.find(key));
  if (start == std::string_view::npos) return {};
  const std::string_view value = text.substr(start + 1, text.find_first_of(ends, start) - start - 1);
  const size_t first = value.find_first_not_of(" \"'\\");
  return first == std::string_view::npos ? "" : value.substr(first, value.find_last_not_of(" \"'\\") + 1 - first);
}

class ChakraReader {
 public:
  explicit ChakraReader(ByteStream& stream) : stream_(stream) {}

  RankTrace read();

 private:
  struct Node {
    uint64_t id;
    TraceOp op;
    std::vector<uint64_t> dependencies;
    std::string group;
    std::vector<int> successors;
  };

  std::optional<std::string_view> next_record();
  void read_attribute(std::string_view bytes, ChakraRecord& record) const;
  ChakraRecord parse(std::string_view bytes) const;
  void read_groups(std::string_view text);
  TraceCall call_of(const ChakraRecord& record);
  void add(ChakraRecord record);
  void link();
  void resolve_groups();
  template <class Length>
  std::vector<int> order_by_start(Length length_of) const;
  void schedule();

  ByteStream& stream_;
  RankTrace trace_{.origin = stream_.origin(), .format = "chakra"};
  GroupNumbers numbers_{trace_};
  std::vector<Node> nodes_;
  std::map<std::string, std::vector<int>, std::less<>> groups_;
  std::map<std::string, int> streams_;
  double total_us_ = 0;
};

std::optional<std::string_view> ChakraReader::next_record() {
  const std::string_view head = stream_.peek(kLongestVarint);
  if (head.empty()) return std::nullopt;
  WireMessage prefix(head, stream_);
  const uint64_t length = prefix.varint();
  stream_.skip(head.size() - prefix.bytes_left());
  if (length > kLargestChakraRecord) stream_.fail("it is no Chakra trace, or has a record above the limit of 64 MiB");
  const std::string_view record = stream_.peek(length).substr(0, length);
  if (record.size() < length) stream_.fail("it is not text, and is cut short or no Chakra trace");
  stream_.skip(length);
  return record;
}

void ChakraReader::read_attribute(std::string_view bytes, ChakraRecord& record) const {
  std::string_view name;
  std::string_view text;
  std::optional<int64_t> number;
  for (WireMessage attribute(bytes, stream_); attribute.next();) {
    if (attribute.field == 1) name = attribute.bytes;
    if (attribute.field == 29) text = attribute.bytes;
    if (!attribute.is_number || attribute.field < 7) continue;
    const bool is_zigzag = attribute.field == 15 || attribute.field == 17;
    number = static_cast<int64_t>(is_zigzag ? (attribute.number >> 1) ^ -(attribute.number & 1) : attribute.number);
  }
  if (number) record.numbers[name] = *number;
  if (name == "pg_name") record.group = number ? std::to_string(*number) : std::string(text);
}

ChakraRecord ChakraReader::parse(std::string_view bytes) const {
  ChakraRecord record;
  for (WireMessage node(bytes, stream_); node.next();) {
    switch (node.field) {
      case 1: record.id = node.number; break;
      case 2: record.name = node.bytes; break;
      case 3: record.type = node.number; break;
      case 5:
        if (node.is_number) record.dependencies.push_back(node.number);
        for (WireMessage packed(node.bytes, stream_); !packed.is_done();)
          record.dependencies.push_back(packed.varint());
        break;
      case 7: record.microseconds = node.number; break;
      case 8: record.inputs = node.bytes; break;
      case 10: read_attribute(node.bytes, record); break;
      default: break;
    }
  }
  return record;
}

void ChakraReader::read_groups(std::string_view text) {
  for (size_t at = 0; (at = text.find('{', at)) != std::string_view::npos;) {
    const std::string_view entry = text.substr(at, text.find('}', at) - at);
    at += entry.size();
    const std::vector<int> ranks = ranks_in(value_after(entry, "ranks", "]"));
    groups_[std::string(value_after(entry, "pg_name", ","))] = ranks;
    const std::vector<int> size = ranks_in(value_after(entry, "group_size", ","));
    if (ranks.empty() && size.size() == 1) trace_.world = size.front();
    if (!ranks.empty() && value_after(entry, "pg_desc", ",") == "default_pg") trace_.world = std::ssize(ranks);
  }
}

TraceCall ChakraReader::call_of(const ChakraRecord& record) {
  TraceCall call;
  const std::optional<int64_t> size = record.number("comm_size");
  if (size && *size >= 0) call.size = Bytes(*size);
  if (record.type != kCollectiveNode) {
    call.op = Op::kSend;
    const int64_t from = record.number("comm_src").value_or(record.type == kSendNode ? trace_.rank : -1);
    const int64_t to = record.number("comm_dst").value_or(record.type == kSendNode ? -1 : trace_.rank);
    if (std::min(from, to) >= 0 && std::max(from, to) < kMostTraceRanks) {
      call.group = numbers_.number_of({fmt::format("tag {}", record.number("comm_tag").value_or(0)),
                                       {static_cast<int>(from), static_cast<int>(to)}});
    }
    return call;
  }
  constexpr std::array<std::optional<Op>, 10> kOps{
      Op::kAllReduce, Op::kReduce,   Op::kAllGather,     std::nullopt,       std::nullopt,
      Op::kBroadcast, Op::kAllToAll, Op::kReduceScatter, Op::kReduceScatter, Op::kAllReduce};
  const int64_t type = record.number("comm_type").value_or(-1);
  if (type < 0 || type >= std::ssize(kOps))
    stream_.fail(fmt::format("node {} is a collective without a known comm_type; give it one from 0 to 9", record.id));
  call.op = kOps.at(type);
  call.size_is_shard = call.op == Op::kAllGather;
  if (type + 1 == std::ssize(kOps)) call.size = Bytes(4);  // A barrier.
  return call;
}

// The host does one thing at a time, as in ASTRA-sim. Without stream numbers, so do the GPU and each group.
void ChakraReader::add(ChakraRecord record) {
  if (record.type == kMetadataNode && record.name.find("process_group:init") != std::string_view::npos)
    read_groups(record.inputs);
  total_us_ += static_cast<double>(record.microseconds);
  if (nodes_.size() >= kMostTraceOps || total_us_ > kLongestTrace)
    stream_.fail(fmt::format("it holds more than the limit of {} nodes or ten days", kMostTraceOps));
  TraceOp op{.time = microseconds(static_cast<double>(record.microseconds))};
  std::string stream = "GPU";
  if (record.type == kMetadataNode || record.number("is_cpu_op").value_or(0) != 0) {
    op.part = TracePart::kHost;
    stream = "host";
  } else if (record.type >= kSendNode && record.type <= kCollectiveNode) {
    op.part = TracePart::kCommunication;
    op.call = call_of(record);
    stream = fmt::format("group {} {}", record.group, op.call->group);
  } else if (record.microseconds == 0 && record.number("num_ops").value_or(0) > 0) {
    stream_.fail(fmt::format("node {} gives num_ops but no duration_micros; compute needs a recorded time", record.id));
  }
  const std::optional<int64_t> number = record.number("stream") ? record.number("stream") : record.number("tid");
  if (op.part != TracePart::kHost && number.value_or(0) != 0) stream = std::to_string(*number);
  op.stream = streams_.try_emplace(stream, streams_.size()).first->second;
  nodes_.push_back({record.id, std::move(op), std::move(record.dependencies), std::move(record.group)});
}

void ChakraReader::link() {
  std::unordered_map<uint64_t, int> places;
  for (int index = 0; index < std::ssize(nodes_); ++index) {
    if (!places.emplace(nodes_[index].id, index).second)
      stream_.fail(fmt::format("two nodes have the id {}; give each its own", nodes_[index].id));
  }
  size_t dangling = 0;
  for (int index = 0; index < std::ssize(nodes_); ++index) {
    for (const uint64_t id : std::exchange(nodes_[index].dependencies, {})) {
      const auto place = places.find(id);
      if (place == places.end()) {
        ++dangling;
      } else {
        nodes_[place->second].successors.push_back(index);
      }
    }
  }
  if (dangling > 0)
    trace_.warnings.push_back(
        {Warning::Code::kAdjusted, fmt::format("{} dependencies name no node of the trace and are ignored", dangling)});
  const auto is_unawaited = [](const Node& node) { return node.op.call && node.successors.empty(); };
  if (const auto count = std::ranges::count_if(nodes_, is_unawaited); count > 1) {
    trace_.warnings.push_back(
        {Warning::Code::kAssumed,
         fmt::format("no node depends on {} of the trace's calls, so they hold up only the end of the step", count)});
  }
}

// No name, or "0", stands for all ranks.
void ChakraReader::resolve_groups() {
  groups_.try_emplace("0");
  std::map<std::string, int> numbers;
  for (const auto& [name, ranks] : groups_) numbers[name] = numbers_.number_of({name, ranks});
  for (Node& node : nodes_) {
    const auto number = numbers.find(node.group.empty() ? "0" : node.group);
    if (node.op.call && node.op.call->op != Op::kSend && number != numbers.end()) node.op.call->group = number->second;
  }
}

// The nodes as they would become ready if none waited for its stream; ties go to the earlier in the file.
template <class Length>
std::vector<int> ChakraReader::order_by_start(Length length_of) const {
  std::vector<int> waits(nodes_.size());
  for (const Node& node : nodes_) {
    for (const int successor : node.successors) ++waits[successor];
  }
  std::vector<double> ready(nodes_.size());
  std::priority_queue<std::pair<double, int>, std::vector<std::pair<double, int>>, std::greater<>> queue;
  for (int index = 0; index < std::ssize(nodes_); ++index) {
    if (waits[index] == 0) queue.emplace(0, index);
  }
  std::vector<int> order;
  while (!queue.empty()) {
    const int index = order.emplace_back(queue.top().second);
    queue.pop();
    for (const int successor : nodes_[index].successors) {
      ready[successor] = std::max(ready[successor], ready[index] + length_of(nodes_[index].op));
      if (--waits[successor] == 0) queue.emplace(ready[successor], successor);
    }
  }
  if (order.size() < nodes_.size()) {
    const size_t stuck = std::ranges::find_if(waits, [](int left) { return left > 0; }) - waits.begin();
    stream_.fail(fmt::format("node {} depends on a circle of nodes, so it can never start", nodes_[stuck].id));
  }
  return order;
}

void ChakraReader::schedule() {
  // Ranks match their calls by order, so the calls of a group keep that of the file, whatever the times.
  std::map<int, int> last_call;
  for (const int index : order_by_start([](const TraceOp&) { return 0.0; })) {
    const std::optional<TraceCall>& call = nodes_[index].op.call;
    if (!call) continue;
    const auto [last, is_first] = last_call.try_emplace(call->group, index);
    if (!is_first) nodes_[std::exchange(last->second, index)].successors.push_back(index);
  }
  const auto length_of = [](const TraceOp& op) {
    const bool is_untimed = op.call && op.time == Duration();
    return is_untimed ? 1 + op.call->size.value_or(Bytes()).real() / kNominalBytesPerMicrosecond
                      : in_microseconds(op.time);
  };
  for (const int index : order_by_start(length_of)) {
    for (const int successor : nodes_[index].successors) {
      TraceOp& later = nodes_[successor].op;
      if (later.stream != nodes_[index].op.stream) later.after.push_back(static_cast<int>(trace_.ops.size()));
    }
    trace_.ops.push_back(std::move(nodes_[index].op));
  }
}

RankTrace ChakraReader::read() {
  trace_.how_to_record =
      "Convert it with a current chakra_converter, which writes comm_size, pg_name and a process_group:init node.";
  // Only the file's name, PREFIX.RANK.et, gives the rank.
  const std::string_view stem = std::string_view(trace_.origin).substr(0, trace_.origin.rfind(".et"));
  const std::string_view digits = stem.substr(stem.find_last_not_of("0123456789") + 1);
  if (const std::vector<int> rank = ranks_in(digits); rank.size() == 1) trace_.rank = rank.front();

  next_record();  // Metadata of the whole file.
  for (auto record = next_record(); record && !record->empty(); record = next_record()) add(parse(*record));
  if (nodes_.empty()) stream_.fail("it is not text, and holds no Chakra nodes");
  link();
  resolve_groups();
  schedule();
  return std::move(trace_);
}

}  // namespace

RankTrace read_chakra(ByteStream& stream) { return ChakraReader(stream).read(); }

}  // namespace gradwire
