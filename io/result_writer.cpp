#include "io/result_writer.h"

#include <fmt/core.h>

#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "io/names.h"
#include "io/scenario_reader.h"
#include "io/validated_errors.h"
#include "scenario/packet_counters.h"

namespace gradwire {
namespace {

template <class Value>
void add_if_known(Json& object, const char* key, const std::optional<Value>& value) {
  if (value) object[key] = *value;
}

Json method_json(const nccl::Choice& choice) {
  return {{"algorithm", name_of(choice.method.algorithm)},
          {"protocol", name_of(choice.method.protocol)},
          {"channels", choice.channels}};
}

void add_links(const std::optional<std::vector<LinkLoad>>& links, const Cluster& cluster, Json& owner) {
  if (!links) return;
  Json& table = owner["links"] = Json::array();
  for (const LinkLoad& load : *links) table.push_back(to_json(load, cluster));
}

Json collective_json(const CollectiveResult& collective, const Cluster& cluster) {
  Json json{{"op", name_of(collective.op)},
            {"datatype", collective.datatype},
            {"ranks", collective.ranks},
            {"nodes", collective.nodes}};
  for (const CollectivePoint& point : collective.points) json["points"].push_back(to_json(point, cluster));
  return json;
}

void add_memory(const Memory& memory, Json& json) {
  json["fits"] = memory.fits();
  json["peak_memory_bytes"] = checked_round(memory.total());
  json["gpu_memory_bytes"] = checked_round(memory.capacity);
  for (const auto& [name, bytes] : parts_of(memory)) json["memory_bytes"][name] = checked_round(bytes);
  if (memory.host > 0) json["offloaded_bytes_per_gpu"] = checked_round(memory.host);
}

Json pricing_json(const HourlyPrices& prices, std::optional<double> days) {
  Json json{{"basis", spelling(prices.chosen.basis)}, {"nodes", prices.nodes}};
  for (const auto& [basis, hourly] : prices.offers) {
    json["usd_per_hour"][spelling(basis)] = hourly;
    if (days) json["cost_usd"][spelling(basis)] = dollars_over(*days, hourly);
  }
  if (const auto& owned = prices.owned_parts) {
    json["owned_usd_per_hour"] = {
        {"nodes", owned->nodes}, {"network", owned->network}, {"spares", owned->spares}, {"power", owned->power}};
  }
  return json;
}

Json failures_json(const RunTerms& terms, std::optional<double> days) {
  const Failures& failures = terms.failures.value();
  Json json{{"goodput", terms.goodput()},
            {"mtbf_s", failures.mean_time_between},
            {"checkpoint_s", failures.checkpoint},
            {"checkpoint_interval_s", terms.checkpoint_interval},
            {"best_checkpoint_interval_s", failures.best_interval()}};
  if (days) json["expected"] = *days * kSecondsPerDay / failures.mean_time_between;
  return json;
}

Json derived_layout_json(const TrainingRun& run, const TrainingResult& training) {
  Json json{{"dp", run.dp()}, {"micro_batches", run.micro_batches()}, {"layers_per_stage", training.layers_per_stage}};
  if (run.layout.vpp > 1) json["layers_per_chunk"] = training.layers_per_chunk;
  if (!training.batch_per_replica.empty()) json["batch_per_replica"] = training.batch_per_replica;
  return json;
}

Json training_json(const TrainingWorkload& workload, const TrainingResult& training, const Cluster& cluster) {
  Json json{{"model", workload.model_name.value_or("custom")},
            {"parameters", parameter_count(workload.run.model)},
            {"step_s", training.step_s},
            {"step_range_s", to_json(training.step_range_s)},
            {"tokens_per_s", training.tokens_per_s},
            {"tflops_per_gpu", training.tflops_per_gpu},
            {"mfu", training.mfu}};
  json["peak_tflops_per_gpu"] = training.peak_tflops_per_gpu;
  json["regime"] = spelling(training.profile.regime);
  if (const auto& nearest = training.nearest)
    json["nearest_measured"] = {{"id", nearest->id}, {"source", nearest->source}, {"error", nearest->error}};
  add_memory(training.memory, json);
  add_totals(training.totals, json);
  add_unit_figures(workload, training, json);
  if (training.budget) json["budget"] = to_json(*training.budget);
  if (training.search) json["search"] = to_json(*training.search);
  if (training.prices) json["pricing"] = pricing_json(*training.prices, training.totals.days);
  if (workload.terms.failures) json["failures"] = failures_json(workload.terms, training.totals.days);
  json["layout"] = derived_layout_json(workload.run, training);
  for (const TimeShare& share : training.breakdown) json["breakdown_s"][name_of(share.cause)] = in_seconds(share.time);
  const ComputeSplit& compute = training.compute;
  json["compute_s"] = {{"gemms", compute.gemms_s}, {"attention", compute.attention_s}, {"other", compute.other_s}};
  json["busiest_link"] = describe(training.busiest_link, cluster);
  json["bottleneck"] = describe_bottleneck(training, cluster);
  if (training.communication) {
    json["communication"]["step_s"] = training.communication->step_s;
    add_totals(training.communication->totals, json["communication"]);
  }
  if (const auto& even = training.even_split)
    json["even_split"] = {{"step_s", even->step_s}, {"fits", even->fits}, {"gain", even->step_s / training.step_s}};
  return json;
}

Json trace_json(const TraceWorkload& workload, const TraceResult& trace, const Cluster& cluster) {
  Json json{{"format", workload.traces->front().format},
            {"gpus", workload.gpus},
            {"traces", workload.traces->size()},
            {"steps", workload.steps},
            {"step_s", trace.step_s},
            {"span_s", trace.span_s}};
  add_if_known(json, "recorded_step_s", trace.recorded_step_s);
  add_if_known(json, "recorded_span_s", trace.recorded_span_s);
  add_if_known(json, "free_network_step_s", trace.free_network_step_s);
  for (const auto& [name, time] : trace.breakdown) json["breakdown_s"][name] = time;
  json["collectives"] = Json::array();
  for (const TraceResult::Calls& calls : trace.collectives) {
    Json& entry = json["collectives"].emplace_back(Json{{"op", name_of(calls.op)},
                                                        {"ranks", calls.ranks},
                                                        {"calls", calls.calls},
                                                        {"bytes", calls.bytes},
                                                        {"time_s", calls.time_s}});
    add_if_known(entry, "recorded_s", calls.recorded_s);
  }
  json["bottleneck"] = describe(trace.busiest_link, cluster);
  json["fabric_bytes"] = trace.fabric_bytes;
  return json;
}

Json tenant_json(const Tenant& tenant, const TenantResult& result, const Cluster& cluster, Extras extras) {
  Json json{{"name", tenant.name}, {"nodes", tenant.nodes}};
  if (extras.links) add_links(result.links, cluster, json);
  if (const auto* training = std::get_if<TrainingResult>(&result.alone)) {
    json["training"] = training_json(std::get<TrainingWorkload>(tenant.workload), *training, cluster);
  } else {
    json["collective"] = collective_json(std::get<CollectiveResult>(result.alone), cluster);
  }
  json["alone_s"] = in_seconds(result.time_alone);
  json["shared_s"] = in_seconds(result.time_shared);
  json["slowdown"] = result.slowdown();
  return json;
}

Json folding_json(const Folding& folding) {
  return {{"ranks", folding.ranks}, {"simulated_ranks", folding.simulated_ranks}};
}

void add_outcome(const Result& result, Extras extras, Json& json) {
  const Timeline* timeline = extras.timeline ? result.timeline() : nullptr;
  const Cluster& cluster = *result.cluster;
  if (result.has<TrainingResult>()) {
    const TrainingResult& training = result.training();
    json["training"] = training_json(result.scenario.training(), training, cluster);
    if (timeline != nullptr) json["training"]["timeline"] = to_json(*timeline);
    json["training"]["fabric_bytes"] = training.fabric_bytes;
    json["folding"] = folding_json(training.folding);
    json["folding"]["skipped_periods"] = training.folding.skipped_periods;
    json["folding"]["lockstep"] = training.folding.lockstep;
  } else if (result.has<TraceResult>()) {
    json["trace"] = trace_json(result.scenario.trace(), result.trace(), cluster);
    if (timeline != nullptr) json["trace"]["timeline"] = to_json(*timeline);
    json["folding"] = folding_json(result.trace().folding);
  }
  if (extras.links) add_links(result.links, cluster, json);
  if (result.has<CollectiveResult>()) json["collective"] = collective_json(result.collective(), cluster);
  if (const auto* tenants = std::get_if<std::vector<Tenant>>(&result.scenario.workload)) {
    for (size_t index = 0; index < tenants->size(); ++index)
      json["jobs"].push_back(tenant_json((*tenants)[index], result.tenants()[index], cluster, extras));
  }
}

Json constants_read(const Constants& constants) {
  Json read = Json::object();
  for (const auto& [name, constant] : constants.table()) {
    if (constant.was_read)
      read[name] = {{"value", constant.value}, {"unit", constant.unit}, {"status", constant.status}};
  }
  return read;
}

Json counters_json(const PacketCounters& counters) {
  return {{"packets", counters.packets},
          {"retransmissions", counters.retransmissions},
          {"timeouts", counters.timeouts},
          {"drops", counters.drops},
          {"losses", counters.losses},
          {"pauses", counters.pauses},
          {"marks", counters.marks},
          {"cnps", counters.cnps},
          {"sums", counters.sums},
          {"paused_us", counters.paused_s * 1e6},
          {"max_queue_bytes", counters.max_queue.count()},
          {"mean_queue_bytes", counters.mean_queue.count()},
          {"deepest_queue", counters.deepest_link}};
}

Json packet_json(const std::vector<PacketCall>& calls) {
  Json json = counters_json(total_counters(calls));
  json["calls"] = Json::array();
  for (const PacketCall& call : calls) {
    Json entry{{"op", name_of(call.call.op)},
               {"bytes", call.call.size.count()},
               {"ranks", call.ranks},
               {"algorithm", name_of(call.choice.method.algorithm)},
               {"protocol", name_of(call.choice.method.protocol)},
               {"repeats", call.repeats}};
    entry.update(counters_json(counters_of(call.run)));
    json["calls"].push_back(std::move(entry));
  }
  return json;
}

Json naming_event(const char* what, int process, int thread, const std::string& name) {
  return {{"ph", "M"}, {"name", what}, {"pid", process}, {"tid", thread}, {"args", {{"name", name}}}};
}

}  // namespace

Json to_json(const Result& result, Extras extras) {
  Json json{{"scenario", resolved_json(result.scenario)}};
  add_outcome(result, extras, json);
  json["fabric"] = to_json(result.cluster->fabric().parts());
  json["constants"] = constants_read(result.scenario.cluster.constants);
  json["warnings"] = to_json(result.warnings);
  if (result.packet_calls) json["packet"] = packet_json(*result.packet_calls);
  return json;
}

Json to_json(const Warnings& warnings) {
  Json texts = Json::array();
  for (const Warning& warning : warnings) texts.push_back(warning.text);
  return texts;
}

Json to_json(const Range& range) { return {range.low, range.high}; }

Json to_json(const FabricParts& parts) {
  return {{"switches", parts.switches}, {"cables", parts.cables}, {"optics", parts.optics},
          {"radix", parts.radix},       {"spines", parts.spines}, {"cores", parts.cores}};
}

Json to_json(const CollectivePoint& point, const Cluster& cluster) {
  Json json{{"bytes", point.size.count()},
            {"count", point.count},
            {"time_us", in_microseconds(point.time)},
            {"time_range_us", to_json(point.time_range_us)},
            {"algbw_GBps", point.algbw_gbps},
            {"busbw_GBps", point.busbw_gbps}};
  json.update(method_json(point.choice));
  json["bottleneck"] = describe(point.bottleneck, cluster);
  json["fabric_bytes"] = point.fabric_bytes;
  json["closed_form"] = point.from_closed_form;
  for (const CollectivePoint::Alternative& alternative : point.alternatives) {
    Json& entry = json["alternatives"].emplace_back(method_json(alternative.choice));
    entry["tuner_estimate_us"] = alternative.tuner_estimate_us;
    entry["time_us"] = in_microseconds(alternative.time);
  }
  return json;
}

Json to_json(const LinkLoad& load, const Cluster& cluster) {
  return {{"link", cluster.name(load.link)},
          {"capacity_GBps", in_gigabytes_per_second(cluster.capacity(load.link))},
          {"bytes", std::round(load.bytes)},
          {"utilisation", load.utilisation}};
}

Json to_json(const Timeline& timeline) {
  Json events = Json::array();
  std::set<int> ranks;
  std::set<std::pair<int, int>> streams;
  for (const Timeline::Span& span : timeline.spans) {
    // Perfetto keeps the number 0 for the idle thread.
    const int process = span.rank + 1;
    const int thread = process * 100 + span.stream;
    const std::string& part = timeline.parts[span.part];
    if (ranks.insert(span.rank).second)
      events.push_back(naming_event("process_name", process, thread, fmt::format("rank {}", span.rank)));
    if (streams.emplace(span.rank, span.stream).second)
      events.push_back(naming_event("thread_name", process, thread, span.stream == 0 ? "main" : part));
    events.push_back({{"ph", "X"},
                      {"name", span.name},
                      {"cat", part},
                      {"pid", process},
                      {"tid", thread},
                      {"ts", span.start_us()},
                      {"dur", span.length_us()}});
  }
  return {{"displayTimeUnit", "ms"}, {"traceEvents", std::move(events)}};
}

Json to_json(const Budget& budget) {
  Json json{{"days", budget.days}, {"days_range", to_json(budget.days_range)}};
  add_if_known(json, "cost_usd", budget.dollars);
  json.update({{"step_s", budget.step_s},
               {"goodput", budget.goodput},
               {"node_mtbf_days", budget.node_mtbf_days},
               {"spare_nodes", budget.spare_nodes}});
  return json;
}

Json to_json(const SearchCounts& counts) {
  return {{"candidates", counts.candidates}, {"fitting", counts.fitting},
          {"simulated", counts.simulated},   {"is_exhaustive", counts.is_exhaustive},
          {"most_left", counts.most_left},   {"likely_left", counts.likely_left}};
}

void add_unit_figures(const TrainingWorkload& workload, const TrainingResult& training, Json& object) {
  const UnitFigures units = unit_figures(workload, training);
  object["tokens_per_s_per_gpu"] = units.tokens_per_s_per_gpu;
  add_if_known(object, "gpu_hours", units.gpu_hours);
  add_if_known(object, "usd_per_gpu_hour", units.usd_per_gpu_hour);
  add_if_known(object, "usd_per_billion_tokens", units.usd_per_billion_tokens);
}

void add_totals(const RunTotals& totals, Json& object) {
  add_if_known(object, "days", totals.days);
  add_if_known(object, "cost_usd", totals.dollars);
}

}  // namespace gradwire
