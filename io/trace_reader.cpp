#include "io/trace_reader.h"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>

#include "io/cluster_reader.h"
#include "io/files.h"
#include "io/import/traces.h"

namespace gradwire {
namespace {

constexpr size_t kMostTraceFiles = 16384;

// A folder stands for the traces in it.
std::vector<std::string> trace_paths(Fields& fields) {
  std::vector<std::string> paths;
  Fields& list = fields.list("files");
  for (const std::string& index : list.keys()) {
    const std::string path = list.text(index);
    const size_t first = paths.size();
    std::error_code error;
    for (const auto& entry : std::filesystem::directory_iterator(path, error)) {
      const std::filesystem::path name = entry.path().extension() == ".gz" ? entry.path().stem() : entry.path();
      if (name.extension() == ".json" || name.extension() == ".et") paths.push_back(entry.path());
    }
    if (error) paths.push_back(path);
    if (paths.size() == first) list.fail(index, "this folder has no .json or .et files, plain or gzipped");
    std::sort(paths.begin() + static_cast<ptrdiff_t>(first), paths.end());
  }
  if (paths.empty() || paths.size() > kMostTraceFiles)
    fields.fail("files", fmt::format("list one rank's trace, or every rank's (at most {})", kMostTraceFiles));
  return paths;
}

void order_by_rank(std::vector<RankTrace>& traces) {
  std::ranges::stable_sort(traces, {}, &RankTrace::rank);
  for (int rank = 0; rank < std::ssize(traces); ++rank) {
    const RankTrace& trace = traces[rank];
    if (trace.format != traces.front().format || trace.format == "aicb")
      throw InputError(trace.origin + ": give one SimAI/AICB file, or traces that all have one format");
    if (trace.rank < 0) {
      throw InputError(trace.origin +
                       ": it does not say whose trace it is; a PyTorch trace needs distributedInfo.rank, "
                       "and a Chakra file a name such as job.3.et");
    }
    if (trace.rank != rank || (trace.world > 0 && trace.world != std::ssize(traces))) {
      throw InputError(fmt::format(
          "{}: it is of rank {}{}, and {} traces were given; give one rank's trace, or one for each rank", trace.origin,
          trace.rank, trace.world > 0 ? fmt::format(" of {}", trace.world) : "", traces.size()));
    }
  }
}

void require_recorded_times(Fields& fields, const RankTrace& trace) {
  const auto has_call = [](const TraceOp& op) { return op.call.has_value(); };
  const auto has_timed_call = [](const TraceOp& op) { return op.call && op.time > Duration(); };
  if (std::ranges::any_of(trace.ops, has_call) && std::ranges::none_of(trace.ops, has_timed_call))
    fields.fail("communication", trace.origin + " has no times for its communication; use \"simulated\"");
}

}  // namespace

TraceWorkload read_trace_workload(Fields& fields) {
  TraceWorkload trace;
  const std::vector<std::string> paths = trace_paths(fields);
  trace.keeps_recorded_times = fields.choice<size_t>("communication", {"simulated", "recorded"}, 0) == 1;
  if (fields.has("gpus")) trace.gpus = fields.integer("gpus", {1, kMostGpus});
  if (fields.has("gpus_per_node")) trace.gpus_per_node = fields.integer("gpus_per_node", {1, 128});
  if (fields.has("steps")) trace.steps = fields.integer("steps", {1, 1e6});
  // Reading can take long, so a wrong key is found first.
  fields.finish();

  std::vector<RankTrace> traces;
  size_t operations = 0;
  for (const std::string& path : paths) {
    std::ifstream file = open_file(path);
    operations += traces.emplace_back(read_trace(file, path, trace.gpus)).ops.size();
    if (operations > kMostTraceOps)
      fields.fail("files", fmt::format("they hold more than the limit of {} operations; give one", kMostTraceOps));
    if (trace.keeps_recorded_times) require_recorded_times(fields, traces.back());
  }
  if (paths.size() > 1) order_by_rank(traces);

  const RankTrace& first = traces.front();
  const int recorded = paths.size() > 1 ? static_cast<int>(paths.size()) : first.world;
  const bool has_calls = std::ranges::any_of(first.ops, [](const TraceOp& op) { return op.call.has_value(); });
  if (trace.gpus == 0 && recorded == 0 && has_calls && !trace.keeps_recorded_times)
    fields.fail("gpus", first.origin + " does not say how many ranks its job had; give their number, as --gpus 8");
  trace.gpus = fields.integer("gpus", {1, kMostGpus}, std::max(1, recorded));
  if (recorded > 0 && trace.gpus != recorded && (paths.size() > 1 || trace.keeps_recorded_times)) {
    fields.fail("gpus", fmt::format("the job had {}; to scale it, give one rank's trace and simulate its communication",
                                    recorded));
  }
  trace.steps = fields.integer("steps", {1, 1e6}, first.steps);
  trace.traces = std::make_shared<const std::vector<RankTrace>>(std::move(traces));
  return trace;
}

int gpus_to_hold(const TraceWorkload& trace, const Json& cluster) {
  if (trace.gpus_per_node == 0) return trace.gpus;
  const int64_t fitted = cluster_spec_of(cluster).groups.front().node.gpus;
  return static_cast<int>(ceil_div(trace.gpus, trace.gpus_per_node) * fitted);
}

}  // namespace gradwire
