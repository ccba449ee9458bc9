#include "report/compare.h"

#include <fmt/format.h>

#include <algorithm>

#include "io/names.h"
#include "report/table.h"
#include "report/verdict.h"
#include "report/wording.h"

namespace gradwire {
namespace {

using Variants = std::vector<ComparedVariant>;

std::string speedup_text(double speedup) { return fmt::format("{:.3f}x", speedup); }

std::string variants_text(const Variants& variants) {
  std::vector<Row> rows;
  for (const ComparedVariant& compared : variants) {
    const ClusterDescription& cluster = compared.result.scenario.cluster;
    std::string text = cluster_text(cluster.spec);
    if (cluster.spec.aggregation == Aggregation::kSharp) text += ", SHARP";
    if (cluster.spec.aggregation == Aggregation::kSwitchml)
      text += fmt::format(", SwitchML ({}, {} slots)", spelling(cluster.switchml->chip), cluster.switchml->slots);
    for (const std::string& change : compared.variant.changes) {
      // The cluster's line has said these.
      const std::string key = change.substr(0, change.find('='));
      if (key != "cluster.transport" && key != "cluster.aggregation") text += ", " + change;
    }
    rows.push_back({"  " + compared.variant.name, text});
  }
  return "What each variant has\n" + aligned(rows, "ll");
}

std::string premium_text(const Figures& figures) {
  if (std::abs(figures.break_even_premium) < 0.0005) return "nothing";
  std::string share = fmt::format("{:+.1f}%", 100 * figures.break_even_premium);
  if (!figures.break_even_usd_per_node_hour) return share;
  return fmt::format("USD {:+.2f} ({})", *figures.break_even_usd_per_node_hour, share);
}

std::string seeds_text(const Range& range) {
  return range.low == range.high ? "same" : seconds_text(range.low) + " to " + seconds_text(range.high);
}

std::string layout_of(const Figures& figures) { return layout_text(figures.layout->layout, figures.dp); }

std::string own_layout_text(const Figures& own, const Figures& common) {
  return own.dp == common.dp && own.layout == common.layout ? "the common one" : layout_of(own);
}

std::string figures_text(const Comparison& comparison, bool own_layouts) {
  const ComparedVariant& baseline = comparison.baseline();
  const bool has_steps = baseline.result.has<TrainingResult>() || baseline.result.has<TraceResult>();
  const bool has_seeds = !own_layouts && comparison.seeds != 1;
  std::vector<Row> rows{{"", has_steps ? "step" : "time", fmt::format("over {} seeds", comparison.seeds), "speed-up",
                         "on the fabric", "run", "cost", "pays up to", "layout"}};
  for (const ComparedVariant& compared : comparison.variants) {
    const Figures& figures = own_layouts ? *compared.own_layout : compared.figures;
    rows.push_back({"  " + compared.variant.name + (figures.fits ? "" : " (does not fit)"),
                    seconds_text(figures.time_s), has_seeds ? seeds_text(compared.time_range_s) : "",
                    &compared == &baseline ? "" : gain_text(figures),
                    figures.fabric_bytes ? bytes_text(*figures.fabric_bytes) : "",
                    figures.totals.days ? days_text(*figures.totals.days) : "",
                    figures.totals.dollars ? dollars_text(*figures.totals.dollars) : "",
                    &compared == &baseline ? "" : premium_text(figures),
                    own_layouts ? own_layout_text(figures, baseline.figures) : ""});
  }
  return without_empty_columns(std::move(rows), "lrrrrrrrl");
}

Row variant_header(const Variants& variants, const std::string& first) {
  Row header{first};
  for (const ComparedVariant& compared : variants) header.insert(header.end(), {compared.variant.name, ""});
  return header;
}

std::string sizes_text(const Variants& variants) {
  const std::vector<CollectivePoint>& points = variants.front().result.collective().points;
  if (points.size() == 1) return "  " + to_string(points.front().size) + "\n";
  std::vector<Row> rows{variant_header(variants, "  size")};
  for (size_t index = 0; index < points.size(); ++index) {
    Row& row = rows.emplace_back(Row{"  " + to_string(points[index].size)});
    for (const ComparedVariant& compared : variants) {
      row.insert(row.end(), {to_string(compared.result.collective().points[index].time),
                             fmt::format("{:.2f}x", compared.speedups[index])});
    }
  }
  return aligned(rows, std::string(rows[0].size(), 'r')) +
         "  Times jump where NCCL changes algorithm; `gradwire collective --explain` shows its choices.\n";
}

std::string spread_text(const SpreadScan& scan, const Variants& variants) {
  std::vector<Row> rows{variant_header(variants, "  spread")};
  for (const SpreadScan::Point& point : scan.points) {
    Row& row = rows.emplace_back(Row{fmt::format("{:.2f}", point.flow_spread)});
    for (size_t index = 0; index < variants.size(); ++index)
      row.insert(row.end(), {seconds_text(point.time_s[index]), speedup_text(point.speedup[index])});
  }
  std::string basis = scan.seeds == 1 ? "one seed" : fmt::format("mean of {} seeds", scan.seeds);
  if (scan.unluckiest) basis = "all connections like the unluckiest";
  std::string text = fmt::format("\nIf TCP flows are unequal (flow_spread has no public source; {})\n{}", basis,
                                 aligned(rows, std::string(rows[0].size(), 'r')));
  for (const SpreadScan::Flip& flip : scan.flips) {
    text += fmt::format("  {} overtakes {} at a spread of about {:.2f}.\n", variants[flip.faster_above].variant.name,
                        variants[flip.faster_below].variant.name, flip.flow_spread);
  }
  return scan.flips.empty() ? text + "  No variant overtakes another in this range.\n" : text;
}

std::string what_ifs_text(const Comparison& comparison) {
  if (comparison.what_ifs.empty()) return "";
  std::vector<Row> rows{{""}, {"  as it is"}};
  for (const ChangedComparison& changed : comparison.what_ifs) rows.push_back({"  " + what_if_text(changed.change)});
  for (size_t index = 1; index < comparison.variants.size(); ++index) {
    rows[0].push_back(comparison.variants[index].variant.name);
    rows[1].push_back(fmt::format("{:.2f}x", comparison.variants[index].judged().speedup));
    for (size_t row = 0; row < comparison.what_ifs.size(); ++row) {
      const std::optional<double>& speedup = comparison.what_ifs[row].speedups[index];
      rows[2 + row].push_back(speedup ? fmt::format("{:.2f}x", *speedup) : "-");
    }
  }
  return fmt::format("\nWhat would change the answer (speed-ups over {}, each variant keeping its layout)\n{}",
                     comparison.baseline().variant.name,
                     aligned(rows, "l" + std::string(comparison.variants.size() - 1, 'r')));
}

std::string searches_text(const Variants& variants) {
  SearchCounts all;
  for (const ComparedVariant& compared : variants) all.add(compared.search.value_or(SearchCounts()));
  return all.fitting > variants.size() ? "  Over all variants, " + search_text(all) + ".\n" : "";
}

std::string comparison_setting(const ComparedVariant& baseline) {
  const Result& result = baseline.result;
  std::string setting = fmt::format("{} has {}", baseline.variant.name, cluster_text(result.scenario.cluster.spec));
  if (result.has<TrainingResult>()) {
    const TrainingWorkload& training = result.scenario.training();
    setting = fmt::format("Training {} on {} GPUs, each variant on its own best layout. {}",
                          training.model_name.value_or("this model"), training.run.gpus, setting);
    if (result.training().prices) setting += "; " + price_text(result);
  }
  if (result.has<CollectiveResult>())
    setting +=
        fmt::format("; {} of {}", name_of(result.collective().op), to_string(result.collective().largest().size));
  return setting;
}

}  // namespace

std::string to_text(const Comparison& comparison) {
  const Variants& variants = comparison.variants;
  const Result& baseline = comparison.baseline().result;
  std::string text = fmt::format("{}\n\n{}", fmt::join(verdict_of(comparison), "\n"), variants_text(variants));
  if (baseline.has<TrainingResult>()) {
    text += fmt::format("\nOn the common layout: {}\n{}\nEach on its own best layout\n{}",
                        layout_of(comparison.baseline().figures), figures_text(comparison, false),
                        figures_text(comparison, true));
  } else if (baseline.has<CollectiveResult>()) {
    text += fmt::format("\n{}\n{}\nAt the largest size, for a job that does nothing else\n{}",
                        name_of(baseline.collective().op), sizes_text(variants), figures_text(comparison, false));
  } else {
    text += (baseline.has<TraceResult>() ? "\n" : "\nThe longest job, among the others\n") +
            figures_text(comparison, false);
  }
  text += fmt::format("  \"Pays up to\" is the premium on a node-hour at which a variant costs as much as {}.\n",
                      comparison.baseline().variant.name);
  text += "  A speed-up's range is from our error on the networks, and a star marks a difference that survives it.\n";
  text += searches_text(variants) + what_ifs_text(comparison);
  return comparison.spread_scan ? text + spread_text(*comparison.spread_scan, variants) : text;
}

Answer answer_of(const Comparison& comparison) {
  return {verdict_of(comparison).front(), comparison_setting(comparison.baseline())};
}

}  // namespace gradwire
