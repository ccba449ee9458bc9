#pragma once

#include <optional>
#include <string>
#include <vector>

#include "sim/warning.h"
#include "workloads/job.h"

namespace gradwire {

// What a trace's time is broken down into.
enum class TracePart { kHost, kCompute, kCommunication, kGradientCommunication };

struct TraceGroup {
  std::string name;
  std::vector<int> ranks;  // Empty for all of them.

  auto operator<=>(const TraceGroup&) const = default;
};

// A call to NCCL, with as much as the trace says about it.
struct TraceCall {
  std::optional<Op> op;  // Empty for one that is not modelled, such as a gather.
  std::optional<Bytes> size;
  bool size_is_shard = false;  // One rank's part of the whole buffer.
  int group = -1;  // Index into RankTrace::groups; -1 if unknown. For a send: the sender, then the receiver.
};

struct TraceOp {
  TracePart part = TracePart::kCompute;
  Duration time;  // As recorded.
  int stream = 0;
  std::vector<int> after;  // Earlier operations.
  std::optional<TraceCall> call;
};

// What one rank did, whatever the format it was recorded in.
struct RankTrace {
  std::string origin;  // For messages.
  std::string format;
  int rank = -1;  // -1 if it does not say.
  int world = 0;  // The job's ranks; 0 if it does not say.
  int steps = 1;
  std::optional<Duration> span;  // From its first event to the end of its last.
  std::vector<TraceOp> ops;
  std::vector<TraceGroup> groups;
  double bubble_share = 0;    // Of a pipeline that the trace leaves out, relative to one stage's work.
  std::string how_to_record;  // Advice for when calls lack sizes or groups.
  Warnings warnings;
};

inline constexpr size_t kMostTraceOps = 20'000'000;

// A job on `gpus`, whose steps are the traces' operations. With one trace every rank does as that one did, and groups
// that spanned the recorded job grow to span this one. Otherwise there is a trace for each rank, in order.
// Throws InputError if the calls cannot be simulated.
Job simulated_replay(const std::vector<RankTrace>& traces, const std::vector<GpuId>& gpus, Warnings& warnings);

// The same with every call taking its recorded time, on one GPU for each trace.
Job recorded_replay(const std::vector<RankTrace>& traces, const std::vector<GpuId>& gpus);

}  // namespace gradwire
