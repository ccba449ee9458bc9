#include "studies/sweep_columns.h"

#include <nlohmann/json.hpp>

#include "io/names.h"

namespace gradwire {
namespace {

using Column = SweptWorkload::Column;

Json or_null(const std::optional<double>& value) { return value ? Json(*value) : Json(); }

// Each makes a column from a function of one part of the result.

template <class Value>
Column of_step(const char* name, Value /*value*/) {
  return {name, [](const Result& result, size_t /*row*/) -> Json { return Value()(result.training()); }};
}

template <class Value>
Column of_run(const char* name, Value /*value*/) {
  return {name, [](const Result& result, size_t /*row*/) -> Json { return Value()(result.scenario.training().run); }};
}

template <class Value>
Column of_point(const char* name, Value /*value*/) {
  return {name, [](const Result& result, size_t row) -> Json { return Value()(result.collective().points[row]); }};
}

template <class Value>
Column of_tenant(const char* name, Value /*value*/) {
  return {name, [](const Result& result, size_t row) -> Json { return Value()(result.tenants()[row]); }};
}

std::vector<Column> training_columns() {
  return {of_step("step_s", [](const TrainingResult& step) { return step.step_s; }),
          of_step("step_low_s", [](const TrainingResult& step) { return step.step_range_s.low; }),
          of_step("step_high_s", [](const TrainingResult& step) { return step.step_range_s.high; }),
          of_step("tokens_per_s", [](const TrainingResult& step) { return step.tokens_per_s; }),
          of_step("mfu", [](const TrainingResult& step) { return step.mfu; }),
          of_step("fits", [](const TrainingResult& step) { return step.memory.fits(); }),
          of_step("peak_memory_bytes", [](const TrainingResult& step) { return checked_round(step.memory.total()); }),
          of_step("days", [](const TrainingResult& step) { return or_null(step.totals.days); }),
          of_step("cost_usd", [](const TrainingResult& step) { return or_null(step.totals.dollars); }),
          {"bottleneck",
           [](const Result& result, size_t /*row*/) -> Json {
             return describe_bottleneck(result.training(), *result.cluster);
           }},
          of_run("dp", [](const TrainingRun& run) { return run.dp(); }),
          of_run("tp", [](const TrainingRun& run) { return run.layout.tp; }),
          of_run("pp", [](const TrainingRun& run) { return run.layout.pp; }),
          of_run("vpp", [](const TrainingRun& run) { return run.layout.vpp; }),
          of_run("cp", [](const TrainingRun& run) { return run.layout.cp; }),
          of_run("ep", [](const TrainingRun& run) { return run.layout.ep; }),
          of_run("micro_batch", [](const TrainingRun& run) { return run.layout.micro_batch; }),
          of_run("global_batch", [](const TrainingRun& run) { return run.global_batch; }),
          of_run("sharding", [](const TrainingRun& run) { return spelling(run.layout.sharding); }),
          of_run("recompute", [](const TrainingRun& run) { return spelling(run.layout.recompute); })};
}

std::vector<Column> trace_columns() {
  return {{"step_s", [](const Result& result, size_t /*row*/) -> Json { return result.trace().step_s; }},
          {"bottleneck", [](const Result& result, size_t /*row*/) -> Json {
             return describe(result.trace().busiest_link, *result.cluster);
           }}};
}

std::vector<Column> tenant_columns() {
  return {{"job", [](const Result& result, size_t row) -> Json { return result.scenario.tenants()[row].name; }},
          of_tenant("alone_s", [](const TenantResult& job) { return in_seconds(job.time_alone); }),
          of_tenant("shared_s", [](const TenantResult& job) { return in_seconds(job.time_shared); }),
          of_tenant("slowdown", [](const TenantResult& job) { return job.slowdown(); })};
}

std::vector<Column> collective_columns() {
  return {of_point("bytes", [](const CollectivePoint& point) { return point.size.count(); }),
          of_point("time_us", [](const CollectivePoint& point) { return in_microseconds(point.time); }),
          of_point("algbw_GBps", [](const CollectivePoint& point) { return point.algbw_gbps; }),
          of_point("busbw_GBps", [](const CollectivePoint& point) { return point.busbw_gbps; }),
          of_point("algorithm", [](const CollectivePoint& point) { return name_of(point.choice.method.algorithm); }),
          of_point("protocol", [](const CollectivePoint& point) { return name_of(point.choice.method.protocol); }),
          of_point("channels", [](const CollectivePoint& point) { return point.choice.channels; }),
          {"bottleneck", [](const Result& result, size_t row) -> Json {
             return describe(result.collective().points[row].bottleneck, *result.cluster);
           }}};
}

template <class Kind>
size_t one_row(const Result& result) {
  return result.has<Kind>() ? 1 : 0;
}

size_t tenant_rows(const Result& result) {
  return result.has<std::vector<TenantResult>>() ? result.tenants().size() : 0;
}

size_t point_rows(const Result& result) {
  return result.has<CollectiveResult>() ? result.collective().points.size() : 0;
}

}  // namespace

const std::vector<SweptWorkload>& swept_workloads() {
  static const std::vector<SweptWorkload> kWorkloads{
      {"training", nullptr, one_row<TrainingResult>, training_columns()},
      {"trace", nullptr, one_row<TraceResult>, trace_columns()},
      {"jobs", "jobs", tenant_rows, tenant_columns()},
      {"collective", "collective.points", point_rows, collective_columns()}};
  return kWorkloads;
}

}  // namespace gradwire
