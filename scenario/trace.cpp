#include "scenario/trace.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "sim/error.h"

namespace gradwire {
namespace {

std::vector<GpuId> place_ranks(const TraceWorkload& trace, const Context& context) {
  const Cluster& cluster = context.cluster;
  const size_t wanted = trace.keeps_recorded_times ? trace.traces->size() : trace.gpus;
  std::vector<GpuId> gpus =
      gpus_on(cluster, context.nodes, trace.gpus_per_node > 0 ? trace.gpus_per_node : kMostGpus, wanted);
  const size_t nodes_used = std::ranges::find(context.nodes, cluster.node_of(gpus.back())) - context.nodes.begin() + 1;
  for (const int node : std::span(context.nodes).first(nodes_used)) {
    const int fitted = cluster.node(node).spec().gpus;
    if (trace.gpus_per_node > fitted)
      throw InputError("trace.gpus_per_node", std::to_string(trace.gpus_per_node),
                       fmt::format("a node has {}", fitted));
  }
  if (gpus.size() < wanted) {
    throw InputError("trace.gpus", std::to_string(wanted),
                     fmt::format("the cluster has room for {}; raise cluster.nodes, or leave it out", gpus.size()));
  }
  if (trace.keeps_recorded_times) {
    context.warnings.push_back(
        {Warning::Code::kNoEffect, "communication keeps its recorded times, so the network changes nothing"});
  } else if (nodes_used < context.nodes.size()) {
    context.warnings.push_back(
        {Warning::Code::kNoEffect,
         fmt::format("the trace's {} ranks use {} of the {} nodes; --gpus (trace.gpus) scales it", wanted, nodes_used,
                     context.nodes.size())});
  }
  return gpus;
}

std::vector<TraceResult::Calls> calls_of_first_rank(const TraceWorkload& trace, const Job& job, const JobResult& run) {
  struct Sum {
    double calls = 0;
    double bytes = 0;
    double recorded = 0;
    double simulated = 0;
  };
  std::map<std::pair<Op, size_t>, Sum> sums;
  const std::vector<Step> steps = job.programs[0].steps();
  for (const StepSpan& span : run.timeline) {
    const auto* collective = span.rank == 0 ? std::get_if<Collective>(&steps[span.step].work) : nullptr;
    if (collective == nullptr) continue;
    Sum& sum = sums[{collective->call.op, job.groups[job.ranks[0].groups[collective->group_slot]].size()}];
    ++sum.calls;
    sum.bytes += collective->call.size.real();
    sum.recorded += in_seconds(trace.traces->front().ops[span.step].time);
    sum.simulated += in_seconds(span.end - span.start);
  }
  std::vector<TraceResult::Calls> table;
  for (const auto& [kind, sum] : sums) {
    table.push_back(
        {kind.first, kind.second, sum.calls / trace.steps, sum.bytes / trace.steps, sum.simulated / trace.steps});
    if (sum.recorded > 0) table.back().recorded_s = sum.recorded / trace.steps;
  }
  return table;
}

double bubble_seconds(const TraceWorkload& trace, const JobResult& run) {
  const Duration passes = run.time - run.parts[static_cast<size_t>(TracePart::kGradientCommunication)];
  return trace.traces->front().bubble_share * in_seconds(passes);
}

double span_seconds(const TraceWorkload& trace, const JobResult& run) {
  return in_seconds(run.time) + bubble_seconds(trace, run);
}

std::vector<TraceResult::Share> trace_breakdown(const TraceWorkload& trace, const Job& job, const JobResult& run) {
  std::vector<TraceResult::Share> shares;
  shares.reserve(job.parts.size() + 2);
  for (size_t part = 0; part < job.parts.size(); ++part)
    shares.push_back({job.parts[part], in_seconds(run.parts[part]) / trace.steps});
  shares.push_back({"waiting", in_seconds(run.waiting) / trace.steps});
  shares.push_back({"pipeline_bubble", bubble_seconds(trace, run) / trace.steps});
  return shares;
}

}  // namespace

TraceResult simulate_workload(const TraceWorkload& trace, const Context& context) {
  const std::vector<RankTrace>& traces = *trace.traces;
  const std::vector<GpuId> gpus = place_ranks(trace, context);
  append(context.warnings, traces.front().warnings);
  const Job job =
      trace.keeps_recorded_times ? recorded_replay(traces, gpus) : simulated_replay(traces, gpus, context.warnings);
  const JobResult run = run_job(job, context.network, {.record_timeline = true});

  TraceResult result;
  result.span_s = span_seconds(trace, run);
  result.step_s = result.span_s / trace.steps;
  if (traces.front().span) {
    result.recorded_span_s = in_seconds(std::ranges::max_element(traces, {}, &RankTrace::span)->span.value());
    result.recorded_step_s = *result.recorded_span_s / trace.steps;
  }
  if (context.outputs.network_cost && !trace.keeps_recorded_times)
    result.free_network_step_s =
        span_seconds(trace, run_job(job, context.network, {.free_network = true})) / trace.steps;
  result.breakdown = trace_breakdown(trace, job, run);
  result.collectives = calls_of_first_rank(trace, job, run);
  result.busiest_link = busiest_link(run.link_bytes, run.time, context.cluster);
  result.fabric_bytes = fabric_bytes(run.link_bytes, context.cluster) / trace.steps;
  result.folding = {job.ranks.size(), run.simulated_ranks};
  if (context.outputs.timeline) result.timeline = timeline_of(job, run);
  if (context.outputs.links) context.links = link_loads(run.link_bytes, run.time, context.cluster);
  return result;
}

}  // namespace gradwire
