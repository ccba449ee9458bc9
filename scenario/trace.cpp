#include "scenario/trace.h"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>

#include "scenario/cluster_reader.h"
#include "scenario/files.h"
#include "scenario/formats/traces.h"
#include "scenario/links.h"
#include "scenario/timeline.h"
#include "sim/error.h"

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

std::vector<GpuId> place_ranks(const TraceSection& section, const Context& context) {
  const size_t wanted = section.keeps_recorded_times ? section.traces.size() : section.gpus;
  std::vector<GpuId> gpus;
  size_t nodes_used = 0;
  for (; nodes_used < context.nodes.size() && gpus.size() < wanted; ++nodes_used) {
    const int node = context.nodes[nodes_used];
    const int fitted = context.cluster.node(node).spec().gpus;
    if (section.gpus_per_node > fitted)
      throw InputError(fmt::format("trace.gpus_per_node: {}: a node has {}", section.gpus_per_node, fitted));
    for (int gpu = 0; gpu < (section.gpus_per_node > 0 ? section.gpus_per_node : fitted) && gpus.size() < wanted; ++gpu)
      gpus.push_back(context.cluster.first_gpu(node) + gpu);
  }
  if (gpus.size() < wanted) {
    throw InputError(fmt::format("trace.gpus: {}: the cluster has room for {}; raise cluster.nodes, or leave it out",
                                 wanted, gpus.size()));
  }
  if (section.keeps_recorded_times) {
    context.warnings.emplace_back("communication keeps its recorded times, so the network changes nothing");
  } else if (nodes_used < context.nodes.size()) {
    context.warnings.push_back(fmt::format("the trace's {} ranks use {} of the {} nodes; --gpus (trace.gpus) scales it",
                                           wanted, nodes_used, context.nodes.size()));
  }
  return gpus;
}

// The first rank's calls, by operation and size of group. A time runs from when all ranks have arrived.
Json call_table(const TraceSection& section, const Job& job, const JobResult& run) {
  struct Sum {
    double calls = 0;
    double bytes = 0;
    double recorded = 0;
    double simulated = 0;
  };
  std::map<std::pair<Op, size_t>, Sum> sums;
  for (const StepSpan& span : run.timeline) {
    const auto* collective = span.rank == 0 ? std::get_if<Collective>(&job.programs[0].steps[span.step].work) : nullptr;
    if (collective == nullptr) continue;
    Sum& sum = sums[{collective->call.op, job.groups[job.ranks[0].groups[collective->group_slot]].size()}];
    ++sum.calls;
    sum.bytes += collective->call.size.real();
    sum.recorded += in_seconds(section.traces[0].ops[span.step].time);
    sum.simulated += in_seconds(span.end - span.start);
  }
  Json table = Json::array();
  for (const auto& [kind, sum] : sums) {
    table.push_back({{"op", name_of(kind.first)},
                     {"ranks", kind.second},
                     {"calls", sum.calls / section.steps},
                     {"bytes", sum.bytes / section.steps},
                     {"time_s", sum.simulated / section.steps}});
    if (sum.recorded > 0) table.back()["recorded_s"] = sum.recorded / section.steps;
  }
  return table;
}

double bubble_seconds(const TraceSection& section, const JobResult& run) {
  const Duration passes = run.time - run.parts[static_cast<size_t>(TracePart::kGradientCommunication)];
  return section.traces.front().bubble_share * in_seconds(passes);
}

Json trace_breakdown(const TraceSection& section, const Job& job, const JobResult& run) {
  Json parts = Json::object();
  for (size_t part = 0; part < job.parts.size(); ++part)
    parts[job.parts[part]] = in_seconds(run.parts[part]) / section.steps;
  parts["waiting"] = in_seconds(run.waiting) / section.steps;
  parts["pipeline_bubble"] = bubble_seconds(section, run) / section.steps;
  return parts;
}

}  // namespace

TraceSection read_trace_section(Fields& fields) {
  TraceSection section;
  const std::vector<std::string> paths = trace_paths(fields);
  section.keeps_recorded_times = fields.choice<size_t>("communication", {"simulated", "recorded"}, 0) == 1;
  if (fields.has("gpus")) section.gpus = fields.integer("gpus", {1, kMostGpus});
  if (fields.has("gpus_per_node")) section.gpus_per_node = fields.integer("gpus_per_node", {1, 128});
  if (fields.has("steps")) section.steps = fields.integer("steps", {1, 1e6});
  // Reading can take long, so a wrong key is found first.
  fields.finish();

  size_t operations = 0;
  for (const std::string& path : paths) {
    std::ifstream file = open_file(path);
    operations += section.traces.emplace_back(read_trace(file, path, section.gpus)).ops.size();
    if (operations > kMostTraceOps)
      fields.fail("files", fmt::format("they hold more than the limit of {} operations; give one", kMostTraceOps));
    if (section.keeps_recorded_times) require_recorded_times(fields, section.traces.back());
  }
  if (paths.size() > 1) order_by_rank(section.traces);

  const RankTrace& first = section.traces.front();
  const int recorded = paths.size() > 1 ? static_cast<int>(paths.size()) : first.world;
  const bool has_calls = std::ranges::any_of(first.ops, [](const TraceOp& op) { return op.call.has_value(); });
  if (section.gpus == 0 && recorded == 0 && has_calls && !section.keeps_recorded_times)
    fields.fail("gpus", first.origin + " does not say how many ranks its job had; give their number, as --gpus 8");
  section.gpus = fields.integer("gpus", {1, kMostGpus}, std::max(1, recorded));
  if (recorded > 0 && section.gpus != recorded && (paths.size() > 1 || section.keeps_recorded_times)) {
    fields.fail("gpus", fmt::format("the job had {}; to scale it, give one rank's trace and simulate its communication",
                                    recorded));
  }
  section.steps = fields.integer("steps", {1, 1e6}, first.steps);
  return section;
}

int gpus_to_hold(const TraceSection& section, const Json& cluster) {
  if (section.gpus_per_node == 0) return section.gpus;
  const int64_t fitted = cluster_spec_of(cluster).groups.front().node.gpus;
  return static_cast<int>(ceil_div(section.gpus, section.gpus_per_node) * fitted);
}

void report_trace(const TraceSection& section, const Context& context, Json& result) {
  const std::vector<GpuId> gpus = place_ranks(section, context);
  const RankTrace& first = section.traces.front();
  Warnings warnings = first.warnings;
  const Job job = section.keeps_recorded_times ? recorded_replay(section.traces, gpus)
                                               : simulated_replay(section.traces, gpus, warnings);
  for (const Warning& warning : warnings) context.warnings.push_back(warning.text);
  const JobResult run = run_job(job, context.network, {.record_timeline = true});
  const auto span_of = [&](const JobResult& any) { return in_seconds(any.time) + bubble_seconds(section, any); };

  Json report{{"format", first.format},
              {"gpus", section.gpus},
              {"traces", section.traces.size()},
              {"steps", section.steps},
              {"step_s", span_of(run) / section.steps},
              {"span_s", span_of(run)}};
  if (first.span) {
    const Duration recorded = std::ranges::max_element(section.traces, {}, &RankTrace::span)->span.value_or(Duration());
    report.update(
        {{"recorded_step_s", in_seconds(recorded) / section.steps}, {"recorded_span_s", in_seconds(recorded)}});
  }
  if (context.outputs.network_cost && !section.keeps_recorded_times)
    report["free_network_step_s"] = span_of(run_job(job, context.network, {.free_network = true})) / section.steps;
  report.update({{"breakdown_s", trace_breakdown(section, job, run)},
                 {"collectives", call_table(section, job, run)},
                 {"bottleneck", busiest_link(run, context.cluster)},
                 {"fabric_bytes", fabric_bytes(run.link_bytes, context.cluster) / section.steps}});
  if (context.outputs.timeline) report["timeline"] = timeline_trace(job, run);
  result["trace"] = std::move(report);
  result["folding"] = {{"ranks", job.ranks.size()}, {"simulated_ranks", run.simulated_ranks}};
  if (context.outputs.links) result["links"] = link_table(run.link_bytes, run.time, context.cluster);
}

}  // namespace gradwire
