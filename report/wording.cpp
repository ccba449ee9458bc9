#include "report/wording.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "io/names.h"

namespace gradwire {

std::string count_text(double count) {
  constexpr std::array kSuffixes{"", "K", "M", "B", "T"};
  size_t power = 0;
  for (; count >= 999.5 && power + 1 < kSuffixes.size(); ++power) count /= 1000;
  return fmt::format("{:.3g}{}", count, kSuffixes.at(power));
}

std::string dollars_text(double dollars) {
  return dollars < 100 ? fmt::format("USD {:.2f}", dollars) : "USD " + count_text(dollars);
}

std::string days_text(double days) {
  if (days >= 1) return fmt::format("{:.1f} days", days);
  return days * 24 >= 1 ? fmt::format("{:.1f} hours", days * 24) : fmt::format("{:.1f} min", days * 24 * 60);
}

std::string seconds_text(double time_s) { return to_string(seconds(time_s)); }

std::string bytes_text(double bytes) { return to_string(Bytes(checked_round(bytes))); }

std::string listed(const std::vector<std::string>& items) {
  std::string text;
  for (const std::string& item : items) text += (text.empty() ? "" : &item == &items.back() ? " and " : ", ") + item;
  return text;
}

std::string spaced(std::string_view key) {
  std::string words(key);
  std::ranges::replace(words, '_', ' ');
  return words;
}

std::string time_and_cost(double step_s, const RunTotals& totals) {
  if (!totals.days) return "takes " + seconds_text(step_s) + " a step";
  return "takes " + days_text(*totals.days) + (totals.dollars ? " and costs " + dollars_text(*totals.dollars) : "");
}

std::string budget_text(const Budget& budget) {
  std::string days = fmt::format("{} ({} to {})", days_text(budget.days), days_text(budget.days_range.low),
                                 days_text(budget.days_range.high));
  if (!budget.dollars) return days;
  const auto cost_of = [&](double length) { return dollars_text(*budget.dollars * length / budget.days); };
  return fmt::format("{} and {} ({} to {})", days, dollars_text(*budget.dollars), cost_of(budget.days_range.low),
                     cost_of(budget.days_range.high));
}

std::string price_text(const Result& result) {
  const HourlyPrices& prices = result.training().prices.value();
  std::string text =
      fmt::format("{} at USD {:.2f} a GPU-hour, USD {:.2f} a node-hour", spelling(prices.chosen.basis),
                  prices.chosen.dollars / result.scenario.training().run.gpus, prices.chosen.dollars / prices.nodes);
  if (prices.chosen.basis != PriceBasis::kOnDemand) return text;
  return fmt::format("{} ({})", text, fmt::join(result.scenario.cluster.price_sources, "; "));
}

std::string search_text(const SearchCounts& counts) {
  const std::string tried =
      fmt::format("{} of the {} layouts that fit were simulated", counts.simulated, counts.fitting);
  if (counts.most_left < 0.0005) return tried + ", and bounds rule out a faster one";
  return fmt::format("{}; another could be at most {:.1f}% faster, and is unlikely to be more than {:.1f}%", tried,
                     100 * counts.most_left, 100 * counts.likely_left);
}

std::string method_text(nccl::Method method) {
  return fmt::format("{} {}", name_of(method.algorithm), name_of(method.protocol));
}

std::string layout_text(const Layout& layout, int dp) {
  std::vector<std::string> parts;
  for (const auto& [name, degree] :
       {std::pair{"tp", layout.tp}, {"cp", layout.cp}, {"pp", layout.pp}, {"vpp", layout.vpp}, {"ep", layout.ep}}) {
    if (degree != 1) parts.push_back(fmt::format("{} {}", name, degree));
  }
  parts.push_back(fmt::format("dp {}", dp));
  parts.push_back(fmt::format("micro-batch {}", layout.micro_batch));
  if (layout.sharding != Sharding::kNone) parts.push_back(spelling(layout.sharding));
  if (layout.shard_group > 0) parts.back() += fmt::format(" over {}", layout.shard_group);
  if (layout.recompute != Recompute::kNone) parts.push_back(spelling(layout.recompute) + " recompute");
  if (layout.schedule != Layout().schedule) parts.push_back(spelling(layout.schedule));
  if (layout.across_sites == SiteSplit::kData) parts.emplace_back("whole replicas at each site");
  return fmt::format("{}", fmt::join(parts, ", "));
}

std::string cluster_text(const ClusterSpec& cluster) {
  std::vector<std::string> groups;
  groups.reserve(cluster.groups.size());
  for (const NodeGroup& group : cluster.groups) {
    const NodeSpec& node = group.node;
    groups.push_back(fmt::format("{} x ({} {}, {} x {}Gb/s)", group.count, node.gpus, node.gpu.name, node.nics,
                                 node.nic_rate / gigabits_per_second(1)));
  }
  const std::string sites = cluster.sites.count > 1 ? fmt::format(" at each of {} sites", cluster.sites.count) : "";
  return fmt::format("{}, {}, {} fabric{}", fmt::join(groups, " + "), spelling(cluster.transport),
                     spelling(cluster.fabric.kind), sites);
}

std::string cluster_heading(const Cluster& cluster) {
  const FabricParts parts = cluster.fabric().parts();
  return fmt::format("# {} ({} switch{} of {} ports, {} cables, {} optics)\n", cluster_text(cluster.spec()),
                     parts.switches, parts.switches == 1 ? "" : "es", parts.radix, parts.cables, parts.optics);
}

}  // namespace gradwire
