#include "report/verdict.h"

#include <fmt/format.h>

#include <algorithm>

#include "report/wording.h"

namespace gradwire {
namespace {

bool is_level(const Figures& one, const Figures& other) {
  return one.fits && other.fits && one.speedup * (1 + kTiedShare) > other.speedup &&
         other.speedup * (1 + kTiedShare) > one.speedup;
}

std::string winner_sentence(const Comparison& comparison) {
  const ComparedVariant& best = comparison.fastest();
  const Figures& figures = best.judged();
  const std::string& baseline = comparison.baseline().variant.name;
  if (!figures.fits) return "The run fits in memory on none of the variants.";
  if (!comparison.baseline().judged().fits)
    return fmt::format("The run does not fit in memory on {}; {} is the fastest on which it does.", baseline,
                       best.variant.name);
  std::vector<std::string> level;
  std::vector<std::string> really_slower;
  for (const ComparedVariant& other : comparison.variants) {
    if (&other != &best && is_level(other.judged(), figures)) level.push_back(other.variant.name);
    if (other.judged().is_really_slower())
      really_slower.push_back(
          fmt::format("{} runs at {:.2f} times its speed", other.variant.name, other.judged().speedup));
  }
  if (figures.speedup < 1 + kTiedShare) {
    if (level.size() + 1 == comparison.variants.size()) return "The variants tie.";
    return fmt::format(
        "No variant is faster than {}; {}.", baseline,
        really_slower.empty() ? "none is slower by more than our error on these networks" : listed(really_slower));
  }
  const std::string company = level.empty() ? "" : " (level with " + listed(level) + ")";
  if (figures.is_really_faster()) {
    return fmt::format(
        "{} is the fastest{}, at {:.2f} times the speed of {}, and {:.2f} to {:.2f} given our error on these networks.",
        best.variant.name, company, figures.speedup, baseline, figures.speedup_range.low, figures.speedup_range.high);
  }
  return fmt::format(
      "No variant is clearly faster than {}: {}{} leads at {:.2f} times its speed, but our error on these networks "
      "allows {:.2f} to {:.2f}.",
      baseline, best.variant.name, company, figures.speedup, figures.speedup_range.low, figures.speedup_range.high);
}

// The bytes, against the time that can hide them.
std::string hiding_sentence(const ComparedVariant& baseline) {
  const TrainingResult& training = baseline.result.training();
  const NodeSpec& node = baseline.result.scenario.cluster.spec.groups.front().node;
  const double bytes =
      training.fabric_bytes / std::max(1.0, 1.0 * baseline.result.scenario.training().run.gpus / node.gpus);
  std::string text = fmt::format(
      "On {}, a node sends {} a step, which takes {} at its line rate, beside {} of kernels that can hide it",
      baseline.variant.name, bytes_text(bytes), seconds_text(bytes / node.nics / node.nic_rate.count()),
      to_string(training.breakdown.front().time));
  if (training.communication)
    text += fmt::format("; an infinitely fast network would save {:.1f}%",
                        100 * training.communication->step_s / training.step_s);
  return text + ".";
}

std::string worth_sentence(const Figures& best, const Figures& base) {
  std::string text =
      fmt::format("That {} worth {} of {}", best.is_really_faster() ? "is" : "would be",
                  days_text(std::max(0.0, *base.totals.days - *best.totals.days)), days_text(*base.totals.days));
  if (base.totals.dollars)
    text +=
        fmt::format(", and {} of {} at the same hourly price",
                    dollars_text(*base.totals.dollars * (1 - 1 / best.speedup)), dollars_text(*base.totals.dollars));
  return text + ".";
}

}  // namespace

std::vector<std::string> verdict_of(const Comparison& comparison) {
  std::vector<std::string> sentences{winner_sentence(comparison)};
  const ComparedVariant& baseline = comparison.baseline();
  const Figures& best = comparison.fastest().judged();
  if (!baseline.result.has<TrainingResult>() || !baseline.judged().fits) return sentences;
  if (best.speedup >= 1 + kTiedShare && best.totals.days && baseline.judged().totals.days)
    sentences.push_back(worth_sentence(best, baseline.judged()));
  if (baseline.result.training().fabric_bytes > 0) sentences.push_back(hiding_sentence(baseline));
  return sentences;
}

std::string what_if_text(WhatIf change) {
  switch (change) {
    case WhatIf::kSmallerBatch: return "half the batch";
    case WhatIf::kLessOverlap: return "no data or pipeline overlap";
    case WhatIf::kSlowerTcp: return fmt::format("TCP at {:.0f}% of the line rate", 100 * kSlowTcpShare);
    case WhatIf::kMoreNics: break;
  }
  return "twice the NICs";
}

std::string gain_text(const Figures& figures) {
  if (!figures.fits) return "does not fit";
  return fmt::format("{:.2f}x ({:.2f} to {:.2f}){}", figures.speedup, figures.speedup_range.low,
                     figures.speedup_range.high, figures.is_really_faster() || figures.is_really_slower() ? "*" : " ");
}

}  // namespace gradwire
