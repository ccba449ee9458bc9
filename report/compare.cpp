#include "report/compare.h"

#include <fmt/format.h>

#include <algorithm>

#include "io/names.h"
#include "report/table.h"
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

std::string without_empty_columns(std::vector<Row> rows, std::string alignment) {
  for (auto column = std::ssize(alignment) - 1; column > 0; --column) {
    if (std::any_of(rows.begin() + 1, rows.end(), [&](const Row& row) { return !row[column].empty(); })) continue;
    for (Row& row : rows) row.erase(row.begin() + column);
    alignment.erase(column, 1);
  }
  return aligned(rows, alignment);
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
                    speedup_text(figures.speedup), figures.fabric_bytes ? bytes_text(*figures.fabric_bytes) : "",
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

// A training run is judged on its own best layout.
const Figures& judged(const ComparedVariant& compared) {
  return compared.own_layout ? *compared.own_layout : compared.figures;
}

std::string comparison_setting(const ComparedVariant& baseline) {
  const Result& result = baseline.result;
  std::string setting = fmt::format("{} has {}", baseline.variant.name, cluster_text(result.scenario.cluster.spec));
  if (result.has<TrainingResult>()) setting += "; each variant is judged on its own best layout";
  if (result.has<CollectiveResult>())
    setting +=
        fmt::format("; {} of {}", name_of(result.collective().op), to_string(result.collective().largest().size));
  return setting;
}

}  // namespace

std::string to_text(const Comparison& comparison) {
  const Variants& variants = comparison.variants;
  const Result& baseline = comparison.baseline().result;
  std::string text = variants_text(variants);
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
  return comparison.spread_scan ? text + spread_text(*comparison.spread_scan, variants) : text;
}

Answer answer_of(const Comparison& comparison) {
  // One that does not fit comes last.
  const ComparedVariant& best = *std::ranges::max_element(comparison.variants, {}, [](const ComparedVariant& compared) {
    return std::pair(judged(compared).fits, judged(compared).speedup);
  });
  const Figures& figures = judged(best);
  const std::string& baseline = comparison.baseline().variant.name;
  const std::string setting = comparison_setting(comparison.baseline());
  if (!figures.fits) return {"The run fits in memory on none of the variants.", setting};
  if (figures.speedup < 1 + kTiedShare)
    return {fmt::format("No variant is clearly faster than {}.", baseline), setting};

  std::vector<std::string> tied;
  for (const ComparedVariant& other : comparison.variants) {
    if (&other != &best && judged(other).fits && judged(other).speedup * (1 + kTiedShare) > figures.speedup)
      tied.push_back(other.variant.name);
  }
  std::string sentence =
      fmt::format("{} is the fastest{}, at {:.2f} times the speed of {}", best.variant.name,
                  tied.empty() ? "" : " (level with " + listed(tied) + ")", figures.speedup, baseline);
  if (figures.totals.days) sentence += ": the run " + time_and_cost(figures.time_s, figures.totals);
  return {sentence + ".", setting};
}

}  // namespace gradwire
