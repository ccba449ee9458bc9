#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "io/import/json_records.h"
#include "io/import/traces.h"
#include "io/import/words.h"
#include "io/quantities.h"
#include "workloads/profile.h"

namespace gradwire {
namespace {

bool mentions(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

// From PyTorch's name for a call or NCCL's for a kernel. SendRecv also serves all-to-alls, gathers and scatters.
std::optional<Op> op_named(std::string_view written) {
  const std::string name = simplified(written);
  constexpr std::array<std::pair<std::string_view, Op>, 10> kOps{{{"allreduce", Op::kAllReduce},
                                                                  {"barrier", Op::kAllReduce},
                                                                  {"allgather", Op::kAllGather},
                                                                  {"reducescatter", Op::kReduceScatter},
                                                                  {"alltoall", Op::kAllToAll},
                                                                  {"broadcast", Op::kBroadcast},
                                                                  {"reduce", Op::kReduce},
                                                                  {"sendrecv", Op::kSendRecv},
                                                                  {"send", Op::kSend},
                                                                  {"recv", Op::kSend}}};
  for (const auto& [part, op] : kOps) {
    if (mentions(name, part)) return op;
  }
  return std::nullopt;
}

// The library whose kernel this is, if it moves data between GPUs without NCCL. Otherwise empty.
std::string_view communicating_library(std::string_view kernel) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 12> kMarks{
      {{"::internode", "DeepEP"},
       {"::intranode::", "DeepEP"},
       {"deep_ep::", "DeepEP"},
       {"hybrid_ep::", "HybridEP"},
       {"userbuffers", "Transformer Engine's userbuffers"},
       {"multimem_", "symmetric memory"},
       {"one_shot_all_reduce", "symmetric memory"},
       {"two_shot_all_reduce", "symmetric memory"},
       {"symmetric_memory::", "symmetric memory"},
       {"cross_device_reduce", "a custom all-reduce"},
       {"nvshmem", "NVSHMEM"},
       {"mscclpp", "MSCCL++"}}};
  // This one only counts tokens.
  if (mentions(kernel, "get_dispatch_layout")) return {};
  const auto* found = std::ranges::find_if(kMarks, [&](const auto& mark) { return mentions(kernel, mark.first); });
  return found == kMarks.end() ? std::string_view() : found->second;
}

std::optional<int> torch_element_bytes(std::string_view dtype) {
  if (dtype.starts_with("Float8") || dtype.starts_with("Float4")) return 1;
  const std::map<std::string_view, int> sizes{{"Byte", 1},     {"Char", 1},         {"Bool", 1},          {"Half", 2},
                                              {"BFloat16", 2}, {"Short", 2},        {"UInt16", 2},        {"Float", 4},
                                              {"Int", 4},      {"UInt32", 4},       {"Double", 8},        {"Long", 8},
                                              {"UInt64", 8},   {"ComplexFloat", 8}, {"ComplexDouble", 16}};
  const auto found = sizes.find(dtype);
  return found == sizes.end() ? std::nullopt : std::optional(found->second);
}

Profile::HostCall::Kind kind_of_call(std::string_view name) {
  using Kind = Profile::HostCall::Kind;
  if (mentions(name, "StreamWaitEvent")) return Kind::kStreamWait;
  if (mentions(name, "StreamSynchronize")) return Kind::kStreamSync;
  if (mentions(name, "EventSynchronize")) return Kind::kEventSync;
  return mentions(name, "DeviceSynchronize") || mentions(name, "CtxSynchronize") ? Kind::kDeviceSync : Kind::kOther;
}

// Empty unless it is a whole number from 0 to `most`.
std::optional<int64_t> count_in(const JsonRecord& record, std::string_view key, double most = 0x1p53) {
  const double value = record.number(key).value_or(-1);
  return value >= 0 && value <= most && value == std::floor(value) ? std::optional<int64_t>(value) : std::nullopt;
}

std::string identifier_in(const JsonRecord& record, std::string_view key) {
  const std::optional<double> number = record.number(key);
  return number ? fmt::format("{}", *number) : std::string(record.text(key));
}

class KinetoReader {
 public:
  explicit KinetoReader(ByteStream& stream) : stream_(stream) {}

  RankTrace read();

 private:
  // A group as the events describe it, since distributedInfo may come after them.
  struct Mention {
    std::string name;
    std::string ranks;
    int64_t size = 0;
    int64_t from = -1;  // Of a receive.
    int64_t to = -1;    // Of a send.

    auto operator<=>(const Mention&) const = default;
  };

  void visit(std::string_view list, const JsonRecord& record);
  void read_event(const JsonRecord& event);
  void read_gpu_event(const JsonRecord& event, Profile::Interval when);
  void read_host_event(const JsonRecord& event, Profile::Interval when);
  void read_wait(const JsonRecord& event);
  TraceCall call_in(const JsonRecord& event);
  int stream_of(const JsonRecord& event, std::string_view key);
  int thread_of(const JsonRecord& event);
  int group_of(const Mention& mention);
  void resolve_groups();
  void keep_busiest_device();

  ByteStream& stream_;
  RankTrace trace_{.origin = stream_.origin(), .format = "kineto"};
  GroupNumbers numbers_{trace_};
  Profile profile_{.span = {kUnlimited, -kUnlimited}, .host_end = -kUnlimited};
  std::map<std::pair<std::string, std::string>, int> streams_;  // By device and number.
  std::map<std::string, int> threads_;
  std::map<Mention, int> mentions_;
  std::map<std::string_view, double> unsimulated_us_;  // By library.
  std::map<std::string, std::vector<int>> configured_groups_;
};

void KinetoReader::visit(std::string_view list, const JsonRecord& record) {
  if (list == "traceEvents" || list.empty()) {
    if (record.text("ph") == "X") read_event(record);
  } else if (list == "pg_config") {
    configured_groups_[identifier_in(record, "pg_name")] = ranks_in(record.text("ranks"));
  } else if (list == "nodes") {
    stream_.fail("this is a PyTorch execution trace, which has no times; give the profiler's trace, or a Chakra file");
  } else if (list == ".") {
    trace_.rank = count_in(record, "rank", kMostTraceRanks - 1).value_or(-1);
    trace_.world = count_in(record, "world_size", kMostTraceRanks).value_or(0);
  }
}

void KinetoReader::read_event(const JsonRecord& event) {
  const std::string category = simplified(event.text("cat"));
  if (category == "cudasync") return read_wait(event);
  const bool is_on_gpu = category == "kernel" || category.ends_with("memcpy") || category.ends_with("memset");
  const bool is_cuda_call = category.ends_with("runtime") || category == "cudadriver";
  if (!is_on_gpu && !is_cuda_call && category != "cpuop" && category != "operator" && category != "userannotation")
    return;
  // NCCL's watchdog polls on after the last step.
  if (is_cuda_call && mentions(event.text("name"), "EventQuery")) return;
  const std::optional<double> start = event.number("ts");
  const double length = event.number("dur").value_or(-1);
  if (!start || !event.number("dur"))
    stream_.fail("the event " + quoted_excerpt(event.text("name")) + " needs numbers for \"ts\" and \"dur\"");
  // The profiler did not see it end.
  if (length < 0) return;
  const Profile::Interval when{*start, *start + length};
  profile_.span = {std::min(profile_.span.start, when.start), std::max(profile_.span.end, when.end)};
  if (!(profile_.span.end - profile_.span.start <= kLongestTrace))
    stream_.fail(
        fmt::format("an event at ts {} with dur {} makes it longer than the limit of ten days", *start, length));
  if (profile_.gpu_events.size() + profile_.enqueues.size() > kMostTraceOps / 2 ||
      profile_.host_calls.size() + profile_.waits.size() > 4 * kMostTraceOps) {
    stream_.fail(fmt::format("it holds more than the limit of {} kernels; record fewer steps", kMostTraceOps / 2));
  }
  if (is_on_gpu) return read_gpu_event(event, when);
  profile_.host_end = std::max(profile_.host_end, when.end);
  if (!is_cuda_call) return read_host_event(event, when);
  profile_.host_calls.push_back(
      {when, kind_of_call(event.text("name")), thread_of(event), count_in(event, "correlation").value_or(-1)});
}

void KinetoReader::read_gpu_event(const JsonRecord& event, Profile::Interval when) {
  const std::string_view name = event.text("name");
  Profile::GpuEvent& added = profile_.gpu_events.emplace_back(
      Profile::GpuEvent{when, stream_of(event, event.number("stream") ? "stream" : "tid"),
                        count_in(event, "correlation").value_or(-1), mentions(name, "DtoH")});
  if (name.starts_with("nccl") || name.starts_with("void nccl")) {
    added.call = call_in(event);
  } else if (const std::string_view library = communicating_library(name); !library.empty()) {
    added.call.emplace();
    added.host_may_poll = true;
    unsimulated_us_[library] += when.end - when.start;
  }
}

void KinetoReader::read_host_event(const JsonRecord& event, Profile::Interval when) {
  const std::string_view name = event.text("name");
  if (name.starts_with("ProfilerStep#")) profile_.step_starts.push_back(when.start);
  if (name.starts_with("Optimizer.step#")) profile_.optimizer_starts.push_back(when.start);
  if (name.starts_with("nccl:")) profile_.enqueues.push_back({when, thread_of(event)});
  const std::string_view call = event.text("Collective name");
  if (name == "record_param_comms" && !call.empty() && call != "wait")
    profile_.enqueues.push_back({when, thread_of(event), call_in(event)});
}

void KinetoReader::read_wait(const JsonRecord& event) {
  const std::optional<int64_t> correlation = count_in(event, "correlation");
  const std::optional<int64_t> record = count_in(event, "wait_on_cuda_event_record_corr_id");
  const std::string_view name = event.text("name");
  if (!correlation) return;
  if (name == "Stream Sync") {
    profile_.waits.push_back({*correlation, -1, stream_of(event, "stream"), *correlation});
  } else if (record && count_in(event, "wait_on_stream")) {
    profile_.waits.push_back({*correlation, name == "Stream Wait Event" ? stream_of(event, "stream") : -1,
                              stream_of(event, "wait_on_stream"), *record});
  }
}

TraceCall KinetoReader::call_in(const JsonRecord& event) {
  const std::string_view name = event.text("Collective name");
  TraceCall call{.op = op_named(name)};
  if (!call.op) call.op = op_named(event.text("name"));
  // Sends and receives that were batched into one kernel, or a gather or scatter.
  if (!name.empty() && call.op == Op::kSendRecv) call.op.reset();

  Mention mention{identifier_in(event, "Process Group Name"), std::string(event.text("Process Group Ranks")),
                  count_in(event, "Group size", kMostTraceRanks).value_or(0)};
  if (call.op == Op::kSend) {
    const bool sends = mentions(name, "send");
    const int64_t peer = count_in(event, sends ? "Dst Rank" : "Src Rank", kMostTraceRanks - 1).value_or(-1);
    mention = {.name = mention.name, .from = sends ? -1 : peer, .to = sends ? peer : -1};
  }
  call.group = mentions_.try_emplace(mention, mentions_.size()).first->second;

  const std::optional<int64_t> in = count_in(event, "In msg nelems", 0x1p48);
  const std::optional<int> element = torch_element_bytes(event.text("dtype"));
  if (in && element) {
    const int64_t elements =
        call.op == Op::kSend ? std::max(*in, count_in(event, "Out msg nelems", 0x1p48).value_or(0)) : *in;
    call.size = Bytes(elements * *element);
    call.size_is_shard = call.op == Op::kAllGather;
  }
  if (name == "barrier") call.size = Bytes(4);
  return call;
}

int KinetoReader::stream_of(const JsonRecord& event, std::string_view key) {
  return streams_.try_emplace({identifier_in(event, "pid"), identifier_in(event, key)}, streams_.size()).first->second;
}

int KinetoReader::thread_of(const JsonRecord& event) {
  return threads_.try_emplace(identifier_in(event, "tid"), threads_.size()).first->second;
}

int KinetoReader::group_of(const Mention& mention) {
  if (mention.from >= 0 || mention.to >= 0) {
    if (trace_.rank < 0) return -1;
    const auto end = [&](int64_t peer) { return peer >= 0 ? static_cast<int>(peer) : trace_.rank; };
    return numbers_.number_of({mention.name, {end(mention.from), end(mention.to)}});
  }
  std::vector<int> ranks = ranks_in(mention.ranks);
  // A long list keeps only its first ranks and its last.
  if (mentions(mention.ranks, "...") && ranks.size() > 2) {
    const int stride = ranks[1] - ranks[0];
    const int last = ranks.back();
    ranks.pop_back();
    while (stride > 0 && ranks.back() + stride <= last) ranks.push_back(ranks.back() + stride);
    if (ranks.back() != last) ranks.clear();
  }
  const auto configured = configured_groups_.find(mention.name);
  if (std::ssize(ranks) != mention.size && configured != configured_groups_.end() &&
      std::ssize(configured->second) == mention.size) {
    ranks = configured->second;
  }
  if (trace_.world == 0 && mention.name == "0") trace_.world = std::max<int>(mention.size, ranks.size());
  if (trace_.world > 0 && std::max<int64_t>(mention.size, ranks.size()) == trace_.world)
    return numbers_.number_of({mention.name});
  const bool is_whole = !ranks.empty() && (mention.size == 0 || std::ssize(ranks) == mention.size);
  return is_whole ? numbers_.number_of({mention.name, ranks}) : -1;
}

void KinetoReader::resolve_groups() {
  std::vector<int> groups(mentions_.size());
  for (const auto& [mention, index] : mentions_) groups[index] = group_of(mention);
  const auto resolve = [&](std::optional<TraceCall>& call) {
    if (!call || call->group < 0) return;
    call->group = groups[call->group];
    if (call->op == Op::kSend && call->group >= 0 && trace_.groups[call->group].ranks.size() != 2) call->group = -1;
  };
  for (Profile::GpuEvent& event : profile_.gpu_events) resolve(event.call);
  for (Profile::Enqueue& enqueue : profile_.enqueues) resolve(enqueue.call);
}

void KinetoReader::keep_busiest_device() {
  std::vector<std::string_view> devices(streams_.size());
  for (const auto& [key, stream] : streams_) devices[stream] = key.first;
  std::map<std::string_view, size_t> counts;
  for (const Profile::GpuEvent& event : profile_.gpu_events) ++counts[devices[event.stream]];
  if (counts.size() == 1) return;
  const std::string_view busiest = std::ranges::max_element(counts, {}, [](auto entry) { return entry.second; })->first;
  const size_t dropped =
      std::erase_if(profile_.gpu_events, [&](const auto& e) { return devices[e.stream] != busiest; });
  trace_.warnings.push_back(
      {Warning::Code::kAdjusted,
       fmt::format("the trace covers {} GPUs; only the busiest is replayed, which leaves out {} events", counts.size(),
                   dropped)});
}

RankTrace KinetoReader::read() {
  read_json_records(stream_, [&](std::string_view list, const JsonRecord& record) { visit(list, record); });
  if (profile_.gpu_events.empty()) {
    stream_.fail(
        "it has no GPU kernels under \"traceEvents\"; record with torch.profiler.profile(activities=[CPU, CUDA]) and "
        "export_chrome_trace");
  }
  trace_.how_to_record =
      "Record it again with a current PyTorch and both CPU and CUDA activities, which puts \"In msg nelems\", "
      "\"dtype\" and \"Process Group Ranks\" on each NCCL kernel.";
  for (const auto& [library, time_us] : unsimulated_us_) {
    trace_.warnings.push_back(
        {Warning::Code::kApproximated,
         fmt::format("kernels of {} run for {} in all. They are communication that is not simulated, so another "
                     "network or size would change the step by more than is shown",
                     library, to_string(microseconds(std::min(time_us, kLongestTrace))))});
  }
  keep_busiest_device();
  resolve_groups();
  profile_.streams = static_cast<int>(streams_.size());
  profile_.host_end = std::max(profile_.host_end, profile_.span.start);
  derive_operations(std::move(profile_), trace_);
  return std::move(trace_);
}

}  // namespace

RankTrace read_kineto(ByteStream& stream) { return KinetoReader(stream).read(); }

}  // namespace gradwire
