#include "workloads/profile.h"

#include <algorithm>
#include <deque>
#include <map>
#include <numeric>
#include <unordered_map>
#include <utility>

namespace gradwire {
namespace {

// In microseconds; all assumed.
constexpr double kLongestLaunchLatency = 10;  // From the end of a launch call to its kernel, on an idle GPU.
constexpr double kLongestHandOver = 20;       // From the end of one kernel to the next that waited for it.
constexpr double kLongestLaunchCall = 50;     // Beyond this, a call whose kernel is far off waited for a full queue.
constexpr double kFarOff = 1000;
constexpr double kClockResolution = 1;
// A thread polled for a kernel if it was silent so many times longer before the kernel's end than after.
constexpr double kPollingRatio = 2;
// How many waits in a row on one stream are followed, and how many streams a device-wide wait looks at.
constexpr int kMostFollowed = 64;

using HostCall = Profile::HostCall;

// Vertices are the GPU's events in order of their start, and then points on the host's timeline. The host's threads
// share one timeline, since PyTorch's main and autograd threads take turns.
class DependencyFinder {
 public:
  explicit DependencyFinder(Profile profile);

  void fill(RankTrace& trace);

 private:
  struct Vertex {
    double start;
    double end;
    std::vector<int> after;
    Profile::Interval blocked;  // When the host was only waiting, on its way here.
    bool is_launched = false;
  };
  // An event that a stream ran, or one of another stream that it was told to wait for.
  struct StreamEntry {
    int64_t correlation;
    int event;
  };
  struct Thread {
    int last_compute = -1;
    int last_launched = -1;
    int open_waits = 0;  // Since its last launch, for it is not known what.
    double last_call_end = 0;
    std::vector<int> polled;  // Launched kernels that it may be polling for.
  };

  const Profile::GpuEvent& event(int index) const { return profile_.gpu_events[index]; }
  int event_count() const { return static_cast<int>(profile_.gpu_events.size()); }
  int add_point(double time, Profile::Interval blocked = {});
  bool depend(int vertex, int on_event);
  std::vector<int> frontier(int stream, int64_t correlation = INT64_MAX) const;
  int last_to_end_by(double time) const;
  const Profile::Enqueue* enqueue_around(const HostCall& call) const;
  void visit(const HostCall& call);
  void note_polling(const HostCall& call);
  void launch(const HostCall& call, const std::vector<int>& events);
  void settle_waits(const HostCall& call, int launched);
  void synchronise(const HostCall& call, const std::vector<int>& events);
  double ready_time(int index) const;
  TraceOp gpu_operation(int index, int previous_on_stream);
  std::vector<int> time_order() const;
  int count_steps() const;

  Profile profile_;
  std::vector<Vertex> vertices_;
  std::vector<int> by_end_;
  std::unordered_map<int64_t, std::vector<int>> launched_by_;
  std::unordered_map<int64_t, Profile::Wait> waits_;
  std::vector<std::vector<StreamEntry>> histories_;
  std::map<int, Thread> threads_;
  std::deque<int> unawaited_;     // Collectives, oldest first.
  std::vector<double> barriers_;  // Steps and optimizers still to begin, last first.
};

DependencyFinder::DependencyFinder(Profile profile) : profile_(std::move(profile)), histories_(profile_.streams) {
  std::ranges::stable_sort(profile_.gpu_events, {}, &Profile::Interval::start);
  std::ranges::stable_sort(profile_.host_calls, {}, &Profile::Interval::start);
  std::ranges::stable_sort(profile_.enqueues, {}, [](const auto& span) { return std::pair(span.thread, span.start); });
  for (int index = 0; index < event_count(); ++index) {
    vertices_.push_back({event(index).start, event(index).end});
    by_end_.push_back(index);
    if (event(index).correlation >= 0) launched_by_[event(index).correlation].push_back(index);
  }
  std::ranges::stable_sort(by_end_, {}, [&](int index) { return event(index).end; });
  for (const Profile::Wait& wait : profile_.waits) waits_[wait.correlation] = wait;
  barriers_ = profile_.step_starts;
  barriers_.insert(barriers_.end(), profile_.optimizer_starts.begin(), profile_.optimizer_starts.end());
  std::ranges::sort(barriers_, std::greater());
  for (const HostCall& call : profile_.host_calls) {
    if (launched_by_.contains(call.correlation)) threads_[call.thread];
  }
}

int DependencyFinder::add_point(double time, Profile::Interval blocked) {
  vertices_.push_back({time, time, {}, blocked});
  return static_cast<int>(vertices_.size()) - 1;
}

// Nothing can have waited for what ended after it began, which weeds out wrong guesses.
bool DependencyFinder::depend(int vertex, int on_event) {
  if (on_event < 0 || on_event >= vertex || event(on_event).end > vertices_[vertex].start + kClockResolution)
    return false;
  vertices_[vertex].after.push_back(on_event);
  return true;
}

// What must end before the stream has done all that it was given up to that call.
std::vector<int> DependencyFinder::frontier(int stream, int64_t correlation) const {
  const std::vector<StreamEntry>& history = histories_[stream];
  std::vector<int> events;
  auto entry = std::ranges::upper_bound(history, correlation, {}, &StreamEntry::correlation);
  while (entry != history.begin() && std::ssize(events) < kMostFollowed) {
    events.push_back((--entry)->event);
    if (event(entry->event).stream == stream) break;
  }
  return events;
}

int DependencyFinder::last_to_end_by(double time) const {
  const auto after = std::ranges::upper_bound(by_end_, time, {}, [&](int index) { return event(index).end; });
  return after == by_end_.begin() ? -1 : *(after - 1);
}

// They nest: an operator, the record of its sizes, and a label.
const Profile::Enqueue* DependencyFinder::enqueue_around(const HostCall& call) const {
  auto span = std::ranges::upper_bound(profile_.enqueues, std::pair(call.thread, call.start), {},
                                       [](const auto& other) { return std::pair(other.thread, other.start); });
  const Profile::Enqueue* found = nullptr;
  for (int looked = 0; looked < 3 && span != profile_.enqueues.begin(); ++looked) {
    --span;
    if (span->thread == call.thread && span->end > call.start && (found == nullptr || !found->call)) found = &*span;
  }
  return found;
}

void DependencyFinder::visit(const HostCall& call) {
  // Threads that launch nothing, such as NCCL's watchdog, hold nothing up.
  if (!threads_.contains(call.thread)) return;
  note_polling(call);
  if (const auto launched = launched_by_.extract(call.correlation)) return launch(call, launched.mapped());
  const auto wait = waits_.find(call.correlation);
  Thread& thread = threads_[call.thread];
  std::vector<int> events;
  if (wait != waits_.end()) {
    events = frontier(wait->second.on_stream, wait->second.on_correlation);
  } else if (call.kind == HostCall::Kind::kStreamSync && thread.last_compute >= 0) {
    events = frontier(event(thread.last_compute).stream);
  } else if (call.kind == HostCall::Kind::kDeviceSync) {
    for (int stream = 0; stream < std::min(profile_.streams, kMostFollowed); ++stream) {
      if (!histories_[stream].empty()) events.push_back(frontier(stream).back());
    }
  }
  if (call.kind != HostCall::Kind::kStreamWait) {
    if (call.kind != HostCall::Kind::kOther) synchronise(call, events);
  } else if (wait != waits_.end() && wait->second.stream >= 0) {
    for (const int awaited : events) {
      if (event(awaited).stream != wait->second.stream)
        histories_[wait->second.stream].push_back({call.correlation, awaited});
    }
  } else if (enqueue_around(call) == nullptr) {
    ++thread.open_waits;
  }
}

// A thread that fell silent while such a kernel ran, and went on soon after its end, was waiting for it.
void DependencyFinder::note_polling(const HostCall& call) {
  Thread& thread = threads_[call.thread];
  const double silent_from = std::exchange(thread.last_call_end, call.end);
  int awaited = -1;
  std::erase_if(thread.polled, [&](int index) {
    const bool has_ended = event(index).end <= call.start;
    if (has_ended && (awaited < 0 || event(index).end > event(awaited).end)) awaited = index;
    return has_ended;
  });
  if (awaited < 0) return;
  const double end = event(awaited).end;
  if (end - silent_from > kPollingRatio * (call.start - end)) depend(add_point(end, {silent_from, end}), awaited);
}

void DependencyFinder::launch(const HostCall& call, const std::vector<int>& events) {
  const double first_start = event(events.front()).start;
  const bool was_blocked = first_start > call.end + kFarOff;
  const int point = add_point(std::min(first_start, call.end + kLongestLaunchLatency),
                              {call.start + kLongestLaunchCall, was_blocked ? call.end : call.start});
  Thread& thread = threads_[call.thread];
  for (const int index : events) {
    Profile::GpuEvent& launched = profile_.gpu_events[index];
    vertices_[index].is_launched = true;
    vertices_[index].after.push_back(point);
    for (const int earlier : frontier(launched.stream)) depend(index, earlier);
    histories_[launched.stream].push_back({call.correlation, index});
    settle_waits(call, index);
    thread.last_launched = index;
    if (launched.host_may_poll && std::ssize(thread.polled) < kMostFollowed) thread.polled.push_back(index);
    if (!launched.call) {
      thread.last_compute = index;
      continue;
    }
    const Profile::Enqueue* enqueue = enqueue_around(call);
    if (!launched.call->size && enqueue != nullptr && enqueue->call) launched.call = enqueue->call;
    if (!waits_.empty()) continue;
    // PyTorch makes NCCL's stream wait for the caller's.
    depend(index, thread.last_compute);
    unawaited_.push_back(index);
  }
  if (event(events.back()).copies_to_host && event(events.back()).end <= call.end) synchronise(call, {events.back()});
}

// A wait that directly follows a collective is for that one, and any other is for the oldest still unawaited. None is
// left by the time the optimizer or the next step begins.
void DependencyFinder::settle_waits(const HostCall& call, int launched) {
  if (event(launched).call) return;
  Thread& thread = threads_[call.thread];
  int waits = std::exchange(thread.open_waits, 0);
  if (waits > 0 && !unawaited_.empty() && unawaited_.back() == thread.last_launched &&
      depend(launched, unawaited_.back())) {
    unawaited_.pop_back();
    --waits;
  }
  for (; waits > 0 && !unawaited_.empty() && depend(launched, unawaited_.front()); --waits) unawaited_.pop_front();
  for (; !barriers_.empty() && barriers_.back() <= call.start; barriers_.pop_back()) {
    for (const int collective : std::exchange(unawaited_, {})) depend(launched, collective);
  }
}

void DependencyFinder::synchronise(const HostCall& call, const std::vector<int>& events) {
  const int point = add_point(call.end, {call.start, call.start});
  for (const int awaited : events) depend(point, awaited);
  if (call.kind != HostCall::Kind::kOther && !waits_.contains(call.correlation)) {
    const int latest = last_to_end_by(call.end);
    if (latest >= 0 && event(latest).end > std::max(call.start, call.end - kLongestHandOver)) depend(point, latest);
    Thread& thread = threads_[call.thread];
    for (; thread.open_waits > 0 && !unawaited_.empty() && depend(point, unawaited_.front()); --thread.open_waits)
      unawaited_.pop_front();
  }
  vertices_[point].blocked.end = std::max(call.start, ready_time(point));
}

double DependencyFinder::ready_time(int index) const {
  double ready = profile_.span.start;
  for (const int earlier : vertices_[index].after) ready = std::max(ready, vertices_[earlier].end);
  return ready;
}

TraceOp DependencyFinder::gpu_operation(int index, int previous_on_stream) {
  const Profile::GpuEvent& own = event(index);
  Vertex& vertex = vertices_[index];
  if (previous_on_stream >= 0) vertex.after.push_back(previous_on_stream);
  // What began late, just as something else ended, waited for that.
  const int latest = last_to_end_by(own.start + kClockResolution / 2);
  if (latest >= 0 && event(latest).end > ready_time(index) + 2 * kClockResolution &&
      (!vertex.is_launched || own.start - event(latest).end < kLongestHandOver)) {
    depend(index, latest);
  }
  // With no launch to explain it, the whole of a gap has to be kept.
  const double ready = ready_time(index);
  const double begin = vertex.is_launched ? std::max(ready, own.start - kLongestHandOver) : ready;
  return {.part = own.call ? TracePart::kCommunication : TracePart::kCompute,
          .time = microseconds(std::max(0.0, own.end - (own.call ? own.start : begin))),
          .stream = own.stream + 1,
          .call = own.call};
}

std::vector<int> DependencyFinder::time_order() const {
  std::vector<int> order(vertices_.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {},
                           [&](int index) { return std::pair(vertices_[index].start, index < event_count()); });
  return order;
}

// The profiler may stop in a step that has only just begun.
int DependencyFinder::count_steps() const {
  double last_launch = event(event_count() - 1).start;
  if (vertices_.size() > profile_.gpu_events.size() + 1) last_launch = profile_.span.start;
  for (int index = 0; index < event_count(); ++index) {
    if (vertices_[index].is_launched) last_launch = std::max(last_launch, vertices_[vertices_[index].after[0]].start);
  }
  return std::max<int>(1, std::ranges::count_if(profile_.step_starts, [&](double at) { return at <= last_launch; }));
}

void DependencyFinder::fill(RankTrace& trace) {
  for (const HostCall& call : profile_.host_calls) visit(call);
  add_point(profile_.host_end);
  trace.steps = count_steps();
  trace.span = microseconds(profile_.span.end - profile_.span.start);

  std::vector<int> places(vertices_.size(), -1);
  std::vector<int> last_on_stream(profile_.streams, -1);
  double host_time = profile_.span.start;
  for (const int index : time_order()) {
    const Vertex& vertex = vertices_[index];
    TraceOp op{.part = TracePart::kHost};
    if (index < event_count()) {
      op = gpu_operation(index, std::exchange(last_on_stream[event(index).stream], index));
    } else {
      const double blocked = std::min(vertex.end, vertex.blocked.end) - std::max(host_time, vertex.blocked.start);
      op.time = microseconds(std::max(0.0, vertex.end - host_time - std::max(0.0, blocked)));
      host_time = std::max(host_time, vertex.end);
    }
    for (const int earlier : vertex.after) {
      if (places[earlier] >= 0 && trace.ops[places[earlier]].stream != op.stream) op.after.push_back(places[earlier]);
    }
    if (op.call && !vertex.is_launched && vertex.start > ready_time(index)) {
      trace.ops.push_back({TracePart::kHost, microseconds(vertex.start - ready_time(index)), op.stream, op.after});
    }
    places[index] = static_cast<int>(trace.ops.size());
    trace.ops.push_back(std::move(op));
  }
  if (waits_.empty() && std::ranges::any_of(trace.ops, [](const TraceOp& op) { return op.call.has_value(); })) {
    trace.warnings.push_back(
        {Warning::Code::kAssumed,
         "the trace does not say which streams waited for which, so that is inferred; to record it, give the profiler "
         "experimental_config=_ExperimentalConfig(enable_cuda_sync_events=True)"});
  }
}

}  // namespace

void derive_operations(Profile profile, RankTrace& trace) { DependencyFinder(std::move(profile)).fill(trace); }

}  // namespace gradwire
