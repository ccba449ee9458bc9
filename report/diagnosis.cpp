#include "report/diagnosis.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "io/names.h"
#include "io/result_writer.h"
#include "report/measured_run.h"
#include "report/table.h"
#include "report/wording.h"

namespace gradwire {
namespace {

// One size of a run.
struct ComparedPoint {
  int64_t bytes;
  double time_us;
  double fastest_us;
  double expected_us;
  double busbw_gbps;
  double expected_busbw_gbps;
  std::string expected_method;
  std::string method;  // Empty unless the log recorded it.
};

std::vector<ComparedPoint> compared_points(const Verdict& verdict) {
  const MeasuredRun& run = verdict.run;
  std::vector<ComparedPoint> points;
  for (size_t i = 0; i < run.log.rows.size(); ++i) {
    const LogRow& row = run.log.rows[i];
    const double bus_gigabytes = row.bytes * bus_factor(run.shape.op, run.shape.ranks) / 1e9;
    const nccl::Method method = verdict.expected.methods[i];
    points.push_back({.bytes = static_cast<int64_t>(row.bytes),
                      .time_us = row.seconds * 1e6,
                      .fastest_us = row.fastest_seconds * 1e6,
                      .expected_us = verdict.expected.times[i] * 1e6,
                      .busbw_gbps = bus_gigabytes / row.fastest_seconds,
                      .expected_busbw_gbps = bus_gigabytes / verdict.expected.times[i],
                      .expected_method = fmt::format("{} {}", name_of(method.algorithm), name_of(method.protocol)),
                      .method = row.method});
  }
  return points;
}

double misfit_percent(const CandidateFit& fit) { return std::round(1e3 * std::expm1(fit.misfit)) / 10; }

Json verdict_json(const Verdict& verdict) {
  Json json = run_json(verdict.run.measured.id, verdict.run.shape);
  json["hosts"] = verdict.run.hosts;
  json["slow"] = verdict.is_slow;
  json["wrong_values"] = verdict.has_wrong_values();
  json["failed"] = verdict.has_failed();
  json["too_fast"] = verdict.is_of_other_hardware();
  for (const auto& [band, slowdown] : verdict.slowdowns) json["slowdown"][kSizeBands.at(band).name] = slowdown;
  for (const ComparedPoint& point : compared_points(verdict)) {
    Json entry{{"bytes", point.bytes},
               {"time_us", point.time_us},
               {"fastest_us", point.fastest_us},
               {"expected_us", point.expected_us},
               {"busbw_GBps", point.busbw_gbps},
               {"expected_busbw_GBps", point.expected_busbw_gbps},
               {"expected_method", point.expected_method}};
    if (!point.method.empty()) entry["method"] = point.method;
    json["points"].push_back(std::move(entry));
  }
  return json;
}

Json suspect_json(const Suspect& suspect) {
  constexpr std::array kKinds{"part", "one-of", "path"};
  return {{"kind", kKinds.at(static_cast<size_t>(suspect.kind))},
          {"names", suspect.names},
          {"slow_runs", suspect.slow_runs}};
}

Json next_test_json(const CauseRanking& ranking) {
  if (!ranking.next_test) return nullptr;
  const auto& [shape, size, busbw, other] = *ranking.next_test;
  Json json{{"op", name_of(shape.op)},
            {"nodes", shape.nodes},
            {"gpus_per_node", shape.gpus_per_node()},
            {"bytes", size.count()}};
  json["busbw_GBps"] = {{spelling(ranking.causes[0].cause), busbw[0]}, {spelling(other), busbw[1]}};
  return json;
}

std::string compared_table(const Verdict& verdict) {
  std::vector<Row> rows{{"size", "measured", "expected", "measured", "expected", "slowdown", "expected method"},
                        {"(B)", "(us)", "(us)", "busbw", "busbw", "", ""}};
  for (const ComparedPoint& point : compared_points(verdict)) {
    Row& row = rows.emplace_back(Row{std::to_string(point.bytes)});
    for (const double figure : {point.fastest_us, point.expected_us, point.busbw_gbps, point.expected_busbw_gbps})
      row.push_back(fmt::format("{:.2f}", figure));
    row.push_back(fmt::format("{:.2f}x", point.fastest_us / point.expected_us));
    row.push_back(point.expected_method);
    if (!point.method.empty() && point.method != point.expected_method)
      row.back() += ", but NCCL chose " + point.method;
  }
  return fmt::format("# {}: {}\n{}\n", verdict.run.measured.id, shape_text(verdict.run.shape),
                     aligned(rows, "rrrrrrl"));
}

const char* verdict_word(const Verdict& verdict) {
  if (verdict.has_wrong_values()) return "WRONG VALUES";
  if (verdict.has_failed()) return "FAILED";
  if (verdict.is_slow) return "SLOW";
  return verdict.is_of_other_hardware() ? "TOO FAST" : "ok";
}

const char* conclusion_of(const Diagnosis& diagnosis) {
  if (diagnosis.is_conclusive) return diagnosis.is_healthy ? "Healthy." : "Not healthy.";
  return diagnosis.is_healthy ? "Healthy as far as these small sizes show."
                              : "Inconclusive: the cluster as described cannot be this fast.";
}

std::string verdicts_table(const std::vector<Verdict>& verdicts) {
  std::vector<Row> rows{{"log", "run", "small", "medium", "large", "verdict"}};
  for (const Verdict& verdict : verdicts) {
    Row& row = rows.emplace_back(Row{verdict.run.measured.id, shape_text(verdict.run.shape)});
    for (size_t band = 0; band < kSizeBands.size(); ++band)
      row.push_back(verdict.slowdowns.contains(band) ? fmt::format("{:.2f}x", verdict.slowdowns.at(band)) : "-");
    row.emplace_back(verdict_word(verdict));
  }
  return aligned(rows, "llrrrl");
}

std::string suspect_line(const Suspect& suspect) {
  if (suspect.kind == Suspect::Kind::kPath)
    return fmt::format("Suspect: the cables and switches between {}; each is fine with others\n",
                       fmt::join(suspect.names, " and "));
  return fmt::format("Suspect: {} (in {} slow run(s) and no good one)\n", fmt::join(suspect.names, " or "),
                     suspect.slow_runs);
}

bool no_fault_fits(const CauseRanking& ranking) { return ranking.poor_fit || ranking.causes.empty(); }

std::string no_fit_text(const CauseRanking& ranking, const std::string& runs) {
  std::string text = "No simulated fault fits " + runs;
  if (ranking.poor_fit) text += fmt::format(": the nearest is {:.0f}% off", misfit_percent(*ranking.poor_fit));
  return text +
         ".\nThere may be several faults, or other traffic. Check the cluster's description and run the test again; "
         "then check what NCCL cannot see: ACS, the IOMMU and PCIe relaxed ordering.\n";
}

std::string causes_text(const Diagnosis& diagnosis, std::string runs) {
  const CauseRanking& ranking = diagnosis.ranking;
  if (!diagnosis.explained_with.empty())
    runs += fmt::format(" and {} more run(s) on its hosts", diagnosis.explained_with.size());
  std::string text = no_fault_fits(ranking) ? no_fit_text(ranking, runs) : "Likeliest causes for " + runs + ":\n";
  if (ranking.poor_fit && !ranking.causes.empty()) text += "The log itself shows this much:\n";
  int rank = 0;
  for (const CandidateFit& fit : ranking.causes) {
    text += fmt::format("{}. {}: {} (then {:.1f}% off)\n   To confirm: {}.\n", ++rank, spelling(fit.cause),
                        fit.description, misfit_percent(fit), how_to_confirm(fit.cause));
  }
  for (const std::string& clue : ranking.clues) text += "Evidence: " + clue + ".\n";
  if (!ranking.next_test) return text;
  const auto& [shape, size, busbw, other] = *ranking.next_test;
  return text + fmt::format(
                    "Next test: {} of {:g} GiB on {} node(s) with {} GPU(s) each, the suspect among them. In GB/s of "
                    "busbw, {} gives {:.1f} and {} gives {:.1f}.\n",
                    name_of(shape.op), size / gibibytes(1), shape.nodes, shape.gpus_per_node(),
                    spelling(ranking.causes[0].cause), busbw[0], spelling(other), busbw[1]);
}

}  // namespace

Json to_json(const Diagnosis& diagnosis) {
  const CauseRanking& ranking = diagnosis.ranking;
  Json json{{"healthy", diagnosis.is_healthy}, {"conclusive", diagnosis.is_conclusive},
            {"runs", Json::array()},           {"suspects", Json::array()},
            {"causes", Json::array()},         {"evidence", ranking.clues}};
  for (const Verdict& verdict : diagnosis.verdicts) json["runs"].push_back(verdict_json(verdict));
  for (const Suspect& suspect : diagnosis.suspects) json["suspects"].push_back(suspect_json(suspect));
  if (const std::optional<Case>& explained = diagnosis.explained) {
    json["explained_log"] = explained->id;
    json["explained_with"] = diagnosis.explained_with;
    json["fault_fits"] = !no_fault_fits(ranking);
    for (const CandidateFit& fit : ranking.causes) {
      json["causes"].push_back({{"cause", spelling(fit.cause)},
                                {"description", fit.description},
                                {"misfit", misfit_percent(fit)},
                                {"confirm", how_to_confirm(fit.cause)},
                                {"changes", keys_to_merge(fit.change, *explained->scenario)}});
    }
    if (ranking.causes.size() >= 2) json["next_test"] = next_test_json(ranking);
  }
  json["warnings"] = to_json(diagnosis.warnings);
  return json;
}

std::string to_text(const Diagnosis& diagnosis) {
  constexpr size_t kMostTables = 7;
  const std::optional<Case>& explained = diagnosis.explained;
  std::string text;
  for (const Verdict& verdict : diagnosis.verdicts) {
    if (diagnosis.verdicts.size() <= kMostTables || (explained && verdict.run.measured.id == explained->id))
      text += compared_table(verdict);
  }
  text += verdicts_table(diagnosis.verdicts) + "\n" + conclusion_of(diagnosis) + "\n";
  for (const Suspect& suspect : diagnosis.suspects) text += suspect_line(suspect);
  return explained ? text + causes_text(diagnosis, explained->id) : text;
}

Answer answer_of(const Diagnosis& diagnosis) {
  const auto count = [&](auto property) { return std::ranges::count_if(diagnosis.verdicts, property); };
  const std::string setting =
      fmt::format("Runs read: {}; slower than expected: {}; with wrong values: {}", diagnosis.verdicts.size(),
                  count(&Verdict::is_slow), count(&Verdict::has_wrong_values));
  if (diagnosis.is_healthy) return {"The cluster is healthy: no run is much slower than expected.", setting};
  if (!diagnosis.is_conclusive) return {"Inconclusive: the cluster as described cannot be this fast.", setting};
  std::vector<std::string> findings;
  if (count(&Verdict::has_failed) > 0) findings.emplace_back("a run ended in an error");
  if (count(&Verdict::has_wrong_values) > 0) findings.emplace_back("a collective gave wrong values");
  if (!diagnosis.suspects.empty()) {
    const Suspect& suspect = diagnosis.suspects[0];
    const Names& names = suspect.names;
    findings.push_back(suspect.kind == Suspect::Kind::kPath
                           ? "the first suspect is the path between " + listed(names)
                           : fmt::format("the first suspect is {}", fmt::join(names, " or ")));
  }
  if (!diagnosis.ranking.causes.empty()) {
    findings.push_back("likeliest cause: " + diagnosis.ranking.causes[0].description);
  } else if (count(&Verdict::is_slow) > 0) {
    findings.emplace_back("no simulated fault explains why it is slow");
  }
  return {fmt::format("The cluster is not healthy; {}.", fmt::join(findings, "; ")), setting};
}

}  // namespace gradwire
