#include "report/training.h"

#include <fmt/format.h>

#include <cmath>

#include "io/names.h"
#include "report/table.h"
#include "report/wording.h"

namespace gradwire {
namespace {

constexpr double kBreakdownBarWidth = 40;

std::string gibibytes_text(double bytes) { return fmt::format("{:.1f}", bytes / gibibytes(1).real()); }

const char* unit_of(const TrainingWorkload& workload) { return workload.counts_tokens ? "tokens" : "samples"; }

std::string model_text(const TrainingWorkload& workload) {
  const TrainingRun& run = workload.run;
  const std::string length = workload.counts_tokens ? fmt::format(" x {}", run.seq_len) : "";
  return fmt::format("{}, {} parameters, {}{} {} a step, {}, {}", workload.model_name.value_or("custom"),
                     count_text(parameter_count(run.model)), run.global_batch, length, unit_of(workload),
                     spelling(run.precision), spelling(workload.framework));
}

std::string memory_text(const Memory& memory) {
  std::vector<std::string> parts;
  for (const auto& [name, bytes] : parts_of(memory)) parts.push_back(fmt::format("{} {}", name, gibibytes_text(bytes)));
  const std::string host = fmt::format(", and {} GiB of the host's for each GPU", gibibytes_text(memory.host));
  return fmt::format("{} of {} GiB{} ({}){}", gibibytes_text(memory.total()), gibibytes_text(memory.capacity),
                     memory.fits() ? "" : ": DOES NOT FIT", fmt::join(parts, ", "), memory.host > 0 ? host : "");
}

void add_cost_rows(const Result& result, std::vector<Row>& rows) {
  const TrainingWorkload& workload = result.scenario.training();
  const TrainingResult& training = result.training();
  const auto& [days, dollars] = training.totals;
  if (!days) {
    rows.push_back({"Time, cost", "give --tokens (training.tokens) for days and dollars"});
    return;
  }
  const auto ranged = [&](double value, std::string (*text)(double)) {
    return fmt::format("{} ({} to {})", text(value), text(value * training.step_range_s.low / training.step_s),
                       text(value * training.step_range_s.high / training.step_s));
  };
  const UnitFigures units = unit_figures(workload, training);
  rows.push_back(
      {"Time", fmt::format("{} for {} {}, {} GPU-hours", ranged(*days, days_text), count_text(*workload.terms.tokens),
                           unit_of(workload), count_text(*units.gpu_hours))});
  if (!dollars) {
    rows.push_back({"Cost", "this cluster has no price; give --price, such as 2.50/gpu (cluster.price_per_gpu_hour)"});
    return;
  }
  rows.push_back({"Cost", fmt::format("{}, {} for a billion {}", ranged(*dollars, dollars_text),
                                      dollars_text(*units.usd_per_billion_tokens), unit_of(workload))});
  rows.push_back({"", price_text(result)});
  for (const auto& [basis, hourly] : training.prices->offers) {
    if (basis != training.prices->chosen.basis)
      rows.push_back({"", dollars_text(dollars_over(*days, hourly)) + " " + spelling(basis)});
  }
}

std::string allowances_text(const Budget& budget, double step_s) {
  std::vector<std::string> items{fmt::format("failures and checkpoints ({:.1f}%)", 100 * (1 / budget.goodput - 1))};
  if (budget.step_s > step_s)
    items.push_back(fmt::format("untuned software ({:.1f}%)", 100 * (budget.step_s / step_s - 1)));
  if (budget.spare_nodes > 0)
    items.push_back(fmt::format("{} spare node{}", budget.spare_nodes, budget.spare_nodes == 1 ? "" : "s"));
  return listed(items);
}

std::string failures_text(const RunTerms& terms) {
  return fmt::format("one in {}; with a checkpoint every {}, goodput is {:.1f}%",
                     days_text(terms.failures->mean_time_between / kSecondsPerDay),
                     days_text(terms.checkpoint_interval / kSecondsPerDay), 100 * terms.goodput());
}

std::string saving_text(const TrainingResult::Saving& saving, double step_s) {
  std::string text = fmt::format("an infinitely fast one would save {:.1f}%", 100 * saving.step_s / step_s);
  if (saving.totals.days) text += ": " + days_text(*saving.totals.days);
  if (saving.totals.dollars) text += " and " + dollars_text(*saving.totals.dollars);
  return text;
}

std::string limit_text(const TrainingResult& training, const Cluster& cluster) {
  const std::string limit = describe_bottleneck(training, cluster);
  if (is_transfer(training.bottleneck) || !training.busiest_link) return spaced(limit);
  return limit + "; the busiest link is " + describe(training.busiest_link, cluster);
}

std::string breakdown_text(const TrainingResult& training) {
  std::vector<Row> rows;
  const auto add = [&](const std::string& label, double time_s, bool has_bar) {
    const double share = time_s / training.step_s;
    if (share < 0.0005) return;
    rows.push_back({label, seconds_text(time_s), fmt::format("{:.1f}%", 100 * share),
                    std::string(has_bar ? std::lround(share * kBreakdownBarWidth) : 0, '#')});
  };
  for (const auto& [cause, time] : training.breakdown) {
    add("  " + spaced(name_of(cause)), in_seconds(time), true);
    if (cause != TimeShare::Cause::kCompute) continue;
    add("    GEMMs", training.compute.gemms_s, false);
    add("    attention", training.compute.attention_s, false);
    add("    other kernels", training.compute.other_s, false);
  }
  return "Where a step goes (transfers count only where nothing hides them)\n" + aligned(rows, "lrrl");
}

}  // namespace

std::string training_text(const Result& result) {
  const TrainingWorkload& workload = result.scenario.training();
  const TrainingRun& run = workload.run;
  const TrainingResult& training = result.training();
  std::vector<Row> rows{
      {"Model", model_text(workload)},
      {"Cluster", fmt::format("{} GPUs of {}", run.gpus, cluster_text(result.scenario.cluster.spec))},
      {"Layout", layout_text(run.layout, run.dp()) + (run.layout.sequence_parallel ? ", sequence parallel" : "") +
                     (run.sites() > 1 && run.layout.pp > 1 && run.layout.across_sites == SiteSplit::kPipeline
                          ? ", stages split between sites"
                          : "")},
      {"Memory", memory_text(training.memory)},
      {},
      {"Step", fmt::format("{} (80% interval: {} to {})", seconds_text(training.step_s),
                           seconds_text(training.step_range_s.low), seconds_text(training.step_range_s.high))},
      {"Throughput", fmt::format("{} {}/s, {} a GPU; {:.0f} TFLOP/s a GPU, MFU {:.1f}% of the dense {} peak of {:.0f}",
                                 count_text(training.tokens_per_s), unit_of(workload),
                                 count_text(training.tokens_per_s / run.gpus), training.tflops_per_gpu,
                                 100 * training.mfu, spelling(run.precision), training.peak_tflops_per_gpu)}};
  add_cost_rows(result, rows);
  if (const auto& budget = training.budget)
    rows.push_back(
        {"Budget", fmt::format("{}, with {}", budget_text(*budget), allowances_text(*budget, training.step_s))});
  if (workload.terms.failures) rows.push_back({"Failures", failures_text(workload.terms)});
  if (const auto& even = training.even_split) {
    rows.push_back({"Mixed GPUs", fmt::format("{:.2f}x as fast as an even split{}", even->step_s / training.step_s,
                                              even->fits ? "" : ", which would not fit")});
  }
  if (training.communication) rows.push_back({"Network", saving_text(*training.communication, training.step_s)});
  rows.push_back({"Limited by", limit_text(training, *result.cluster)});
  if (training.search && training.search->fitting > 1) rows.push_back({"Search", search_text(*training.search)});
  if (const auto& nearest = training.nearest) {
    rows.push_back(
        {"Checked on", fmt::format("{}, the nearest measured run, whose step we predict {:.0f}% too {}", nearest->id,
                                   100 * std::abs(nearest->error), nearest->error > 0 ? "long" : "short")});
  }
  return aligned(rows, "ll") + '\n' + breakdown_text(training);
}

}  // namespace gradwire
