#include "report/validation.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "report/table.h"
#include "scenario/fields.h"

namespace gradwire {
namespace {

std::string errors_line(const Json& errors) {
  std::string line;
  for (const auto& [metric, error] : errors.items())
    line += fmt::format("{}{} {:.1f}%", line.empty() ? "" : ", ", metric, error.get<double>());
  return line;
}

std::string sources_table(const Json& scores) {
  const Json left_out = scores.value("left_out", Json{{"overall", Json::object()}, {"sources", Json::object()}});
  std::vector<Row> rows{{"source", "cases"}};
  for (const auto& item : scores["overall"].items()) rows[0].push_back(item.key());
  const auto add = [&](const std::string& name, const Json& cases, const Json& errors, const Json& without) {
    Row& row = rows.emplace_back(Row{name, cases.dump()});
    for (const auto& item : scores["overall"].items()) {
      const std::string& metric = item.key();
      row.push_back(errors.contains(metric) ? fmt::format("{:.1f}", errors[metric].get<double>()) : "-");
      if (without.contains(metric)) row.back() += fmt::format(" ({:.1f})", without[metric].get<double>());
    }
  };
  for (const auto& [source, row] : scores["sources"].items())
    add(source, row["cases"], row["errors"], left_out["sources"].value(source, Json::object()));
  add("mean of sources", scores["cases"], scores["overall"], left_out["overall"]);
  return aligned(rows, "l" + std::string(rows[0].size() - 1, 'r'));
}

std::string scores_text(const Json& scores) {
  std::string text;
  if (scores.contains("left_out")) {
    text += "Error with each source left out of the fit: " + errors_line(scores["left_out"]["overall"]) + "\n";
    text += "Error in percent, as shipped (and left out):\n";
  } else {
    text += "Error in percent:\n";
  }
  text += sources_table(scores);
  for (const Json& one : scores["worst"])
    text += fmt::format("worst: {}: {}\n", one["id"].get<std::string>(), errors_line(one["errors"]));
  constexpr size_t kMostFailuresShown = 10;
  const Json& failures = scores["failures"];
  for (size_t i = 0; i < std::min(failures.size(), kMostFailuresShown); ++i)
    text +=
        fmt::format("failed: {}: {}\n", failures[i]["id"].get<std::string>(), failures[i]["error"].get<std::string>());
  if (!failures.empty()) text += fmt::format("{} failed, and count as 100% wrong\n", failures.size());
  return text;
}

std::string names_paragraph(const std::string& title, const Json& names) {
  if (names.empty()) return "";
  std::string text = title + ":";
  for (const Names::value_type& name : names.get<Names>())
    text += (text.size() - text.rfind('\n') + name.size() > 116 ? "\n  " : " ") + name;
  return text + '\n';
}

std::string shape_text(const Json& run) {
  if (!run.contains("op")) return "";
  return fmt::format("{}, {} ranks on {} node{}", run["op"].get<std::string>(), run["ranks"].dump(),
                     run["nodes"].dump(), run["nodes"] == 1 ? "" : "s");
}

std::string percent_cell(const Json& percent) { return fmt::format("{:.1f}%", percent.get<double>()); }

std::string points_table(const Json& run) {
  std::vector<Row> rows{{"size", "measured", "expected", "measured", "expected", "slowdown", "expected method"},
                        {"(B)", "(us)", "(us)", "busbw", "busbw", "", ""}};
  for (const Json& point : run["points"]) {
    Row& row = rows.emplace_back(Row{point["bytes"].dump()});
    for (const char* key : {"fastest_us", "expected_us", "busbw_GBps", "expected_busbw_GBps"})
      row.push_back(fmt::format("{:.2f}", point[key].get<double>()));
    row.push_back(fmt::format("{:.2f}x", point["fastest_us"].get<double>() / point["expected_us"].get<double>()));
    row.push_back(point["expected_method"]);
    if (point.value("method", row.back()) != row.back())
      row.back() += ", but NCCL chose " + point["method"].get<std::string>();
  }
  return fmt::format("# {}: {}\n{}\n", run["log"].get<std::string>(), shape_text(run), aligned(rows, "rrrrrrl"));
}

const char* verdict_of(const Json& run) {
  for (const auto& [key, word] :
       {std::pair{"wrong_values", "WRONG VALUES"}, {"failed", "FAILED"}, {"slow", "SLOW"}, {"too_fast", "TOO FAST"}}) {
    if (run[key] == true) return word;
  }
  return "ok";
}

const char* conclusion_of(const Json& result) {
  if (result["conclusive"] == true) return result["healthy"] ? "Healthy." : "Not healthy.";
  return result["healthy"] ? "Healthy as far as these small sizes show."
                           : "Inconclusive: the cluster as described cannot be this fast.";
}

std::string verdicts_table(const Json& runs) {
  std::vector<Row> rows{{"log", "run", "small", "medium", "large", "verdict"}};
  for (const Json& run : runs) {
    Row& row = rows.emplace_back(Row{run["log"], shape_text(run)});
    for (const char* band : {"small", "medium", "large"})
      row.push_back(run["slowdown"].contains(band) ? fmt::format("{:.2f}x", run["slowdown"][band].get<double>()) : "-");
    row.emplace_back(verdict_of(run));
  }
  return aligned(rows, "llrrrl");
}

std::string suspect_line(const Json& suspect) {
  const Names names = suspect["names"];
  if (suspect["kind"] == "path")
    return fmt::format("Suspect: the cables and switches between {}; each is fine with others\n",
                       fmt::join(names, " and "));
  return fmt::format("Suspect: {} (in {} slow run(s) and no good one)\n", fmt::join(names, " or "),
                     suspect["slow_runs"].dump());
}

std::string causes_text(const Json& result) {
  if (result["causes"].empty()) return "No simulated fault explains the gap. Check the cluster's description.\n";
  std::string text = fmt::format("Likeliest causes for {}:\n", result["explained_log"].get<std::string>());
  int rank = 0;
  for (const Json& cause : result["causes"]) {
    text += fmt::format("{}. {}: {} (then {} off)\n   To confirm: {}.\n", ++rank, cause["cause"].get<std::string>(),
                        cause["description"].get<std::string>(), percent_cell(cause["misfit"]),
                        cause["confirm"].get<std::string>());
  }
  for (const Json& clue : result["evidence"]) text += "Evidence: " + clue.get<std::string>() + ".\n";
  const Json test = result.value("next_test", Json());
  if (test.is_null()) return text;
  Names outcomes;
  for (const auto& [cause, busbw] : test["busbw_GBps"].items())
    outcomes.push_back(fmt::format("{} gives {:.1f}", cause, busbw.get<double>()));
  return text + fmt::format(
                    "Next test: {} of 1 GiB on {} node(s) with {} GPU(s) each, the suspect among them. In GB/s of "
                    "busbw, {}.\n",
                    test["op"].get<std::string>(), test["nodes"].dump(), test["gpus_per_node"].dump(),
                    fmt::join(outcomes, " and "));
}

}  // namespace

std::string validation_text(const Json& result) {
  std::string text;
  for (const auto& [kind, scores] : result["kinds"].items()) {
    text += fmt::format("{}# {}, {} cases\n", text.empty() ? "" : "\n", kind, result["grade"].get<std::string>());
    text += scores_text(scores);
  }
  for (const Json& limit : result["broken_limits"]) text += "over the limit: " + limit.get<std::string>() + "\n";
  return text;
}

std::string refit_text(const Json& result) {
  std::string text;
  for (const auto& [kind, fit] : result["kinds"].items()) {
    std::vector<Row> rows{{"constant", "before", "after", "unit", ""}};
    for (const Json& constant : fit["constants"]) {
      const char* note = constant["at_bound"]                ? "at its bound"
                         : constant["remaining_doubt"] > 0.7 ? "barely determined"
                                                             : "";
      rows.push_back({constant["name"], fmt::format("{:g}", constant["before"].get<double>()),
                      fmt::format("{:g}", constant["after"].get<double>()), constant["unit"], note});
    }
    text += fmt::format("{}# {}\n{}Error before: {}\n{}", text.empty() ? "" : "\n", kind,
                        rows.size() > 1 ? aligned(rows, "lrrll") : "No constant is left for these cases to fit.\n",
                        errors_line(fit["before"]), scores_text(fit["after"]));
  }
  return text;
}

std::string calibration_text(const Json& result) {
  std::vector<Row> inputs{{"log", "run", "points", "median error", "fitted"}};
  for (const Json& input : result["inputs"]) {
    inputs.push_back({input["log"], shape_text(input), input["points"].dump(),
                      percent_cell(input["median_error_before"]), percent_cell(input["median_error_after"])});
  }
  std::vector<Row> fitted{{"fitted constant", "was", "now", "68% range", "unit"}};
  for (const Json& constant : result["fitted"]) {
    fitted.push_back(
        {constant["name"], fmt::format("{:g}", constant["before"].get<double>()),
         fmt::format("{:g}", constant["value"].get<double>()),
         fmt::format("{:g} to {:g}", constant["range"][0].get<double>(), constant["range"][1].get<double>()),
         constant["unit"]});
  }
  std::vector<Row> checks{{"left out of a second fit", "points", "median error", "fitted", "mean error", "fitted"}};
  for (const auto& [name, row] : result["left_out"].items()) {
    checks.push_back({name, row["points"].dump(), percent_cell(row["before"]["median"]),
                      percent_cell(row["after"]["median"]), percent_cell(row["before"]["mean"]),
                      percent_cell(row["after"]["mean"])});
  }
  return aligned(inputs, "llrrr") + '\n' +
         (fitted.size() > 1 ? aligned(fitted, "lrrrl") : "No constant would improve the fit enough to change it.\n") +
         names_paragraph("Kept, since the data agree", result["confirmed"]) +
         names_paragraph("Kept, since the data cannot determine them", result["undetermined"]) +
         (checks.size() > 1 ? '\n' + aligned(checks, "lrrrrr") : "");
}

std::string diagnosis_text(const Json& result) {
  constexpr size_t kMostTables = 7;
  std::string text;
  for (const Json& run : result["runs"]) {
    if (result["runs"].size() <= kMostTables || run["log"] == result.value("explained_log", ""))
      text += points_table(run);
  }
  text += verdicts_table(result["runs"]) + "\n" + conclusion_of(result) + "\n";
  for (const Json& suspect : result["suspects"]) text += suspect_line(suspect);
  return result.contains("explained_log") ? text + causes_text(result) : text;
}

std::string pair_plan_script(const Json& plan) {
  std::string script = fmt::format(R"(#!/usr/bin/env bash
# Runs gradwire-probe on pairs of hosts. Start it inside a Slurm allocation of them all, in a folder that they share;
# for another launcher, change run_pair. Then: gradwire diagnose --cluster CLUSTER pair-*.json
probe=${{PROBE:-gradwire-probe}}
gpus={}

# run_pair HOST HOST [GPU]
run_pair() {{
  local tasks=$gpus only=()
  if [[ -n ${{3:-}} ]]; then tasks=1 only=(env "CUDA_VISIBLE_DEVICES=$3"); fi
  srun --nodes=2 --nodelist="$1,$2" --ntasks=$((2 * tasks)) --ntasks-per-node=$tasks --gpus-per-node=$gpus --gpu-bind=none \
    "${{only[@]}}" "$probe" collectives --op all_gather --sizes 1MiB..4GiB -o "pair-$1-$2${{3:+-gpu$3}}.json" ||
    echo "the run on $1 and $2 failed, which makes both suspects" >&2
}}
)",
                                   plan["gpus_per_node"].dump());
  for (const Json& round : plan["rounds"]) {
    script += '\n';
    for (const Json& pair : round["pairs"]) {
      script += fmt::format("run_pair {} {}{} &\n", pair[0].get<std::string>(), pair[1].get<std::string>(),
                            round.contains("gpu") ? " " + round["gpu"].dump() : "");
    }
    script += "wait\n";
  }
  return script;
}

}  // namespace gradwire
