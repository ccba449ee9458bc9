#include "report/result.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "io/result_writer.h"
#include "report/collective.h"
#include "report/fabric_picture.h"
#include "report/published_runs.h"
#include "report/table.h"
#include "report/timeline_picture.h"
#include "report/trace.h"
#include "report/training.h"
#include "report/wording.h"
#include "scenario/packet_counters.h"

namespace gradwire {
namespace {

// A job that is slowed by less than this counts as not slowed.
constexpr double kLeastSlowdown = 1.005;

std::string tenants_text(const Result& result) {
  std::vector<Row> rows{{"job", "nodes", "alone", "with the others", "slowdown"}};
  for (size_t index = 0; index < result.tenants().size(); ++index) {
    const Tenant& tenant = result.scenario.tenants()[index];
    const TenantResult& times = result.tenants()[index];
    rows.push_back({tenant.name, std::to_string(tenant.nodes.size()), to_string(times.time_alone),
                    to_string(times.time_shared), fmt::format("{:.2f}x", times.slowdown())});
  }
  return aligned(rows, "lrrrr");
}

std::string packet_text(const std::vector<PacketCall>& calls) {
  std::vector<Row> rows{{"#", "collective", "size (B)", "ranks", "packets", "resent", "timeouts", "drops", "lost",
                         "pauses", "marks", "longest queue", "at"}};
  for (const PacketCall& call : calls) {
    const PacketCounters counters = counters_of(call.run);
    Row& row = rows.emplace_back(Row{"#", fmt::format("{} {}{}", name_of(call.call.op), method_text(call.choice.method),
                                                      call.repeats == 1 ? "" : fmt::format(" x{}", call.repeats))});
    for (const int64_t count : {call.call.size.count(), int64_t{call.ranks}, counters.packets, counters.retransmissions,
                                counters.timeouts, counters.drops, counters.losses, counters.pauses, counters.marks})
      row.push_back(std::to_string(count));
    row.push_back(to_string(counters.max_queue));
    row.push_back(counters.deepest_link);
  }
  return calls.empty() ? "" : "#\n" + aligned(rows, "llrrrrrrrrrrl");
}

std::string outcome_text(const Result& result) {
  if (result.has<TrainingResult>()) return training_text(result);
  const std::string heading = cluster_heading(*result.cluster);
  if (result.has<TraceResult>()) return heading + trace_text(result);
  return heading + (result.has<CollectiveResult>() ? collective_text(result.collective(), *result.cluster)
                                                   : tenants_text(result));
}

std::string training_sentence(const TrainingWorkload& workload, const TrainingResult& training) {
  const std::optional<double>& tokens = workload.terms.tokens;
  const std::string work =
      tokens ? fmt::format(" for {} {}", count_text(*tokens), workload.counts_tokens ? "tokens" : "samples") : "";
  const std::string model = workload.model_name.value_or(
      fmt::format("a {}-parameter model", count_text(parameter_count(workload.run.model))));
  const std::string run = fmt::format("{}{} on {} GPUs", model, work, workload.run.gpus);
  if (training.memory.fits()) {
    const std::string budget = training.budget ? " Budget for " + budget_text(*training.budget) + "." : "";
    return fmt::format("Training {} {}.{}", run, time_and_cost(training.step_s, training.totals), budget);
  }
  return fmt::format("Training {} does not fit in memory: it needs {} on a GPU that has {}.", run,
                     bytes_text(training.memory.total()), bytes_text(training.memory.capacity));
}

std::string collective_sentence(const CollectiveResult& collective, const Cluster& cluster) {
  const CollectivePoint& best = *std::ranges::max_element(collective.points, {}, &CollectivePoint::busbw_gbps);
  return fmt::format("{} on {} GPUs reaches a bus bandwidth of {:.4g} GB/s at {}, limited by {}.",
                     name_of(collective.op), collective.ranks, best.busbw_gbps, to_string(best.size),
                     describe(best.bottleneck, cluster));
}

std::string tenants_sentence(const Result& result) {
  const auto worst = std::ranges::max_element(result.tenants(), {}, &TenantResult::slowdown);
  if (worst->slowdown() < kLeastSlowdown) return "Sharing the fabric slows no job.";
  return fmt::format("Sharing the fabric slows {} the most: it takes {:.2f} times as long as alone.",
                     result.scenario.tenants()[worst - result.tenants().begin()].name, worst->slowdown());
}

Answer run_answer(const Result& result) {
  const std::string cluster = cluster_text(result.scenario.cluster.spec);
  if (result.has<TrainingResult>()) {
    const TrainingWorkload& workload = result.scenario.training();
    return {training_sentence(workload, result.training()),
            cluster + "; " + layout_text(workload.run.layout, workload.run.dp())};
  }
  if (result.has<TraceResult>()) {
    return {fmt::format("The traced job {} on {} GPUs.", time_and_cost(result.trace().step_s, {}),
                        result.scenario.trace().gpus),
            cluster};
  }
  return {result.has<CollectiveResult>() ? collective_sentence(result.collective(), *result.cluster)
                                         : tenants_sentence(result),
          cluster};
}

// The links and the timeline can be hundreds of megabytes, so the page gets only their pictures.
Json run_page_data(const Result& result) {
  Json data{{"page", "run"}, {"result", to_json(result, {.links = false, .timeline = false})}};
  if (result.links) data["fabric"] = fabric_picture(*result.links, *result.cluster);
  if (result.has<CollectiveResult>()) data["published"] = published_runs(result);
  if (result.has<TrainingResult>() && result.timeline() != nullptr) {
    const TrainingRun& run = result.scenario.training().run;
    data["timeline"] = timeline_picture(*result.timeline(), run.gpus, run.layout.pp);
  } else if (result.timeline() != nullptr) {
    data["timeline"] = timeline_picture(*result.timeline(), result.scenario.trace().gpus, 1);
  }
  return data;
}

}  // namespace

std::string to_text(const Result& result) {
  return outcome_text(result) + (result.packet_calls ? packet_text(*result.packet_calls) : "");
}

std::string run_page(const std::string& command, const Result& result) {
  return html_page(command, run_answer(result), run_page_data(result), to_text(result), result.warnings);
}

std::string links_csv(const Result& result) {
  std::vector<Row> rows(1);
  for (const LinkLoad& load : result.links.value()) {
    const Json record = to_json(load, *result.cluster);
    Row row;
    for (const auto& [key, value] : record.items()) {
      if (rows.size() == 1) rows.front().push_back(key);
      row.push_back(value.is_string() ? value.get<std::string>() : value.dump());
    }
    rows.push_back(std::move(row));
  }
  return csv(rows);
}

}  // namespace gradwire
