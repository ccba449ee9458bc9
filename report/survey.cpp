#include "report/survey.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "io/result_writer.h"
#include "report/compare.h"
#include "report/table.h"
#include "report/verdict.h"
#include "report/wording.h"

namespace gradwire {

Json to_json(const Survey& survey) {
  Json json{{"baseline", survey.first().baseline().variant.name}};
  for (const auto& [name, comparison, refusal] : survey.workloads) {
    Json& entry = json["workloads"].emplace_back(Json{{"name", name}});
    entry.update(comparison ? to_json(*comparison) : Json{{"error", refusal}});
  }
  json["warnings"] = to_json(survey.warnings);
  return json;
}

std::string to_text(const Survey& survey) {
  const std::vector<ComparedVariant>& variants = survey.first().variants;
  std::vector<Row> rows{{"", "step on " + variants.front().variant.name}};
  for (size_t index = 1; index < variants.size(); ++index) rows.front().push_back(variants[index].variant.name + " ");
  for (const Survey::Workload& workload : survey.workloads) {
    Row& row = rows.emplace_back(Row{workload.name, "cannot run"});
    if (!workload.comparison) continue;
    const Figures& base = workload.comparison->baseline().judged();
    row.back() = base.fits ? seconds_text(base.time_s) : "does not fit";
    for (size_t index = 1; base.fits && index < variants.size(); ++index)
      row.push_back(gain_text(workload.comparison->variants[index].judged()));
  }
  const Answer answer = answer_of(survey);
  return fmt::format(
      "{}\n{}\n\n{}\nEach cell is the speed-up on the variant's own best layout, with its range from our error on the "
      "networks.\n"
      "A star marks a difference that survives that error.\n",
      answer.sentence, answer.setting, aligned(rows, "l" + std::string(variants.size(), 'r')));
}

Answer answer_of(const Survey& survey) {
  const ComparedVariant& baseline = survey.first().baseline();
  std::vector<std::string> gains;
  for (size_t index = 1; index < survey.first().variants.size(); ++index) {
    const auto gains_there = [&](const Survey::Workload& one) {
      return one.comparison && one.comparison->baseline().judged().fits &&
             one.comparison->variants[index].judged().fits &&
             one.comparison->variants[index].judged().is_really_faster();
    };
    gains.push_back(fmt::format("{} in {}", survey.first().variants[index].variant.name,
                                std::ranges::count_if(survey.workloads, gains_there)));
  }
  return {fmt::format("Of {} kinds of training, {} is clearly beaten by {}.", survey.workloads.size(),
                      baseline.variant.name, listed(gains)),
          fmt::format("{} GPUs of {}", baseline.result.scenario.training().run.gpus,
                      cluster_text(baseline.result.scenario.cluster.spec))};
}

}  // namespace gradwire
