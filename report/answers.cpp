#include "report/answers.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "report/result.h"
#include "report/training.h"
#include "sim/units.h"

namespace gradwire {
namespace {

// Times closer than this ratio count as equal.
constexpr double kLeastGain = 1.005;

std::string text_at(const Json& object, const char* key) { return object.at(key); }
double number_at(const Json& object, const char* key) { return object.at(key); }
std::string seconds_at(const Json& object, const char* key) { return to_string(seconds(number_at(object, key))); }

const Json& highest_by(const Json& records, const char* key) {
  return *std::max_element(records.begin(), records.end(),
                           [key](const Json& a, const Json& b) { return a[key] < b[key]; });
}

std::string listed(const std::vector<std::string>& items) {
  std::string text;
  for (const std::string& item : items) text += (text.empty() ? "" : &item == &items.back() ? " and " : ", ") + item;
  return text;
}

// "takes 36.3 days and costs USD 1.36M", or as much of that as is known.
std::string time_and_cost(const Json& run) {
  if (!run.contains("days")) return "takes " + seconds_at(run, "step_s") + " a step";
  return "takes " + days_text(run["days"]) +
         (run.contains("cost_usd") ? " and costs " + dollars_text(run["cost_usd"]) : "");
}

std::string training_sentence(const Json& training, const Json& given) {
  const std::string work = given.contains("tokens") ? fmt::format(" for {} {}", count_text(given["tokens"]),
                                                                  given.contains("seq_len") ? "tokens" : "samples")
                                                    : "";
  const std::string model = given["model"].is_string()
                                ? text_at(training, "model")
                                : fmt::format("a {}-parameter model", count_text(training["parameters"]));
  const std::string run = fmt::format("{}{} on {} GPUs", model, work, given["gpus"].dump());
  if (training["fits"] == true) return fmt::format("Training {} {}.", run, time_and_cost(training));
  return fmt::format("Training {} does not fit in memory: it needs {} on a GPU that has {}.", run,
                     to_string(Bytes(training["peak_memory_bytes"].get<int64_t>())),
                     to_string(Bytes(training["gpu_memory_bytes"].get<int64_t>())));
}

std::string collective_sentence(const Json& collective) {
  const Json& best = highest_by(collective["points"], "busbw_GBps");
  return fmt::format("{} on {} GPUs reaches a bus bandwidth of {:.4g} GB/s at {}, limited by {}.",
                     text_at(collective, "op"), collective["ranks"].dump(), number_at(best, "busbw_GBps"),
                     to_string(Bytes(best["bytes"].get<int64_t>())), text_at(best, "bottleneck"));
}

std::string jobs_sentence(const Json& jobs) {
  const Json& worst = highest_by(jobs, "slowdown");
  if (number_at(worst, "slowdown") < kLeastGain) return "Sharing the fabric slows no job.";
  return fmt::format("Sharing the fabric slows {} the most: it takes {:.2f} times as long as alone.",
                     text_at(worst, "name"), number_at(worst, "slowdown"));
}

}  // namespace

Answer run_answer(const Json& result) {
  const Json& scenario = result["scenario"];
  const std::string cluster = cluster_text(scenario["cluster"]);
  if (result.contains("training")) {
    Json layout = scenario["training"];
    layout["dp"] = result["training"]["layout"]["dp"];
    return {training_sentence(result["training"], scenario["training"]), cluster + "; " + layout_text(layout)};
  }
  if (result.contains("trace")) {
    const Json& trace = result["trace"];
    return {fmt::format("The traced job {} on {} GPUs.", time_and_cost(trace), trace["gpus"].dump()), cluster};
  }
  return {result.contains("jobs") ? jobs_sentence(result["jobs"]) : collective_sentence(result["collective"]), cluster};
}

Answer comparison_answer(const Json& comparison) {
  const Json& variants = comparison["variants"];
  const bool is_training = comparison["workload"] == "training";
  // A variant is judged on its own best layout, and one that does not fit comes last.
  const Json::json_pointer judged(is_training ? "/own_layout" : "");
  const auto merit = [&](const Json& variant) {
    return std::pair(variant[judged].value("fits", true), number_at(variant[judged], "speedup"));
  };
  const Json& best = *std::ranges::max_element(variants, {}, merit);
  const Json& figures = best[judged];
  const std::string baseline = comparison["baseline"];
  std::string setting = fmt::format("{} has {}", baseline, cluster_text(variants[0]["scenario"]["cluster"]));
  if (is_training) setting += "; each variant is judged on its own best layout";
  if (comparison["workload"] == "collective") {
    setting += fmt::format("; {} of {}", text_at(best["scenario"]["collective"], "op"),
                           to_string(Bytes(highest_by(best["points"], "bytes")["bytes"].get<int64_t>())));
  }
  if (!merit(best).first) return {"The run fits in memory on none of the variants.", setting};
  if (merit(best).second < kLeastGain) return {fmt::format("No variant is clearly faster than {}.", baseline), setting};

  std::vector<std::string> tied;
  for (const Json& variant : variants) {
    if (&variant != &best && merit(variant).first && merit(variant).second * kLeastGain > merit(best).second)
      tied.push_back(variant["name"]);
  }
  std::string sentence =
      fmt::format("{} is the fastest{}, at {:.2f} times the speed of {}", text_at(best, "name"),
                  tied.empty() ? "" : " (level with " + listed(tied) + ")", merit(best).second, baseline);
  if (figures.contains("days")) sentence += ": the run " + time_and_cost(figures);
  return {sentence + ".", setting};
}

Answer diagnosis_answer(const Json& diagnosis) {
  const Json& runs = diagnosis["runs"];
  const auto count = [&](const char* key) {
    return std::ranges::count_if(runs, [key](const Json& run) { return run[key] == true; });
  };
  const std::string setting = fmt::format("Runs read: {}; slower than expected: {}; with wrong values: {}", runs.size(),
                                          count("slow"), count("wrong_values"));
  if (diagnosis["healthy"] == true) return {"The cluster is healthy: no run is much slower than expected.", setting};
  if (diagnosis["conclusive"] == false) return {"Inconclusive: the cluster as described cannot be this fast.", setting};
  std::vector<std::string> findings;
  if (count("failed") > 0) findings.emplace_back("a run ended in an error");
  if (count("wrong_values") > 0) findings.emplace_back("a collective gave wrong values");
  if (!diagnosis["suspects"].empty()) {
    const Json& suspect = diagnosis["suspects"][0];
    const auto names = suspect["names"].get<std::vector<std::string>>();
    findings.push_back(suspect["kind"] == "path" ? "the first suspect is the path between " + listed(names)
                                                 : fmt::format("the first suspect is {}", fmt::join(names, " or ")));
  }
  if (!diagnosis["causes"].empty()) {
    findings.push_back("likeliest cause: " + text_at(diagnosis["causes"][0], "description"));
  } else if (count("slow") > 0) {
    findings.emplace_back("no simulated fault explains why it is slow");
  }
  return {fmt::format("The cluster is not healthy; {}.", fmt::join(findings, "; ")), setting};
}

Answer plan_answer(const Json& plan) {
  if (plan["options"].empty()) return {"No layout fits in memory on any of these clusters.", "Try more GPUs"};
  const Json& first = plan["options"][0];
  const std::string site = fmt::format("{} GPUs of {}", first["gpus"].dump(), text_at(first, "cluster"));
  const char* quality = plan["objective"] == "dollars" ? "cheapest" : "fastest";
  const Json& model = first["scenario"]["training"]["model"];
  const std::string setting = (model.is_string() ? model.get<std::string>() + "; " : "") + layout_text(first["layout"]);
  if (plan["best"].is_null()) {
    return {fmt::format("No option meets the limits; the {}, on {}, {}.", quality, site, time_and_cost(first)),
            setting};
  }
  const bool has_misses = plan["options"].back()["within_limits"] == false;
  return {fmt::format("The {} option found{} is {}: it {}.", quality, has_misses ? " within the limits" : "", site,
                      time_and_cost(first)),
          setting};
}

Answer validation_answer(const Json& result) {
  constexpr std::array<std::pair<const char*, const char*>, 5> kHeadlines{{{"step", "step time"},
                                                                           {"large", "large messages"},
                                                                           {"medium", "medium messages"},
                                                                           {"small", "small messages"},
                                                                           {"memory", "memory"}}};
  std::vector<std::string> errors;
  std::vector<std::string> bases;
  size_t failures = 0;
  for (const auto& [kind, scores] : result["kinds"].items()) {
    const bool is_left_out = scores.contains("left_out");
    const Json& overall = (is_left_out ? scores["left_out"] : scores)["overall"];
    const auto* headline =
        std::ranges::find_if(kHeadlines, [&](const auto& one) { return overall.contains(one.first); });
    if (headline != kHeadlines.end())
      errors.push_back(fmt::format("{:.1f}% on {} ({})", number_at(overall, headline->first), kind, headline->second));
    bases.push_back(fmt::format("{}: {} cases, {}", kind, scores["cases"].dump(),
                                is_left_out ? "each source left out of the fit in turn" : "constants as shipped"));
    failures += scores["failures"].size();
  }
  return {
      fmt::format("{}{}.", errors.empty() ? "These cases measure no time" : "Predictions are off by " + listed(errors),
                  failures > 0 ? fmt::format("; {} cases failed to run", failures) : ""),
      fmt::format("Grade {}; {}", text_at(result, "grade"), fmt::join(bases, "; "))};
}

}  // namespace gradwire
