#include <fmt/core.h>

#include <charconv>
#include <nlohmann/json.hpp>
#include <ostream>

#include "app/progress.h"
#include "app/scenario_options.h"
#include "io/result_writer.h"
#include "report/sweep_log.h"
#include "sim/error.h"

namespace gradwire {
namespace {

constexpr double kLongestSweepRange = 1e6;
constexpr int kMostSweepThreads = 4096;

std::optional<int64_t> whole_number_in(std::string_view text) {
  int64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(number) : std::nullopt;
}

void add_values(const std::string& key, const std::string& text, Json& values) {
  if (text.empty()) throw InputError("a value is empty; write it as cluster.nodes=2,4,8");
  const size_t dots = text.find("..");
  const std::optional<int64_t> first = whole_number_in(text.substr(0, dots));
  if (dots == std::string::npos || !first) {
    // As --set would read it.
    const std::string name = key.substr(key.rfind('.') + 1);
    Json holder;
    apply_override(holder, name + "=" + text);
    values.push_back(holder[name]);
    return;
  }
  const std::optional<int64_t> last = whole_number_in(text.substr(dots + 2));
  if (!last || *last < *first || static_cast<double>(*last) - static_cast<double>(*first) >= kLongestSweepRange) {
    throw InputError("a range goes up over at most a million whole numbers, as in seed=1..100");
  }
  for (int64_t step = 0; step <= *last - *first; ++step) values.push_back(*first + step);
}

Json grid_from(const Arguments& arguments) {
  if (!arguments.has("--vary")) throw InputError("sweep: say what to vary, as in --vary cluster.nodes=2,4,8");
  Json grid = Json::object();
  for (const std::string& axis : arguments.list("--vary")) {
    try {
      const size_t equals = axis.find('=');
      if (equals == std::string::npos || equals == 0) throw InputError("write it as cluster.nodes=2,4,8");
      const std::string key = axis.substr(0, equals);
      if (grid.contains(key)) throw InputError("that key is already varied; list all its values at once");
      for (const std::string& text : split_outside_json(axis.substr(equals + 1), ',')) add_values(key, text, grid[key]);
    } catch (const InputError& error) {
      throw InputError(fmt::format("--vary {}: {}", axis, error.what()));
    }
  }
  return grid;
}

int sweep_threads(const Arguments& arguments) {
  if (!arguments.has("--threads")) return 0;
  const int64_t threads = whole_number_in(arguments.value("--threads")).value_or(0);
  if (threads >= 1 && threads <= kMostSweepThreads) return static_cast<int>(threads);
  throw InputError(fmt::format("--threads {}: give 1 to {}", arguments.value("--threads"), kMostSweepThreads));
}

int run_sweep_command(const Arguments& arguments, Console& console) {
  const Json scenario = scenario_from(arguments, load_scenario(arguments.value("scenario"), console));
  const Sweep sweep(scenario, grid_from(arguments), arguments.list("--column"));
  const int threads = sweep_threads(arguments);
  const std::string path = arguments.value("--output");
  SweepLog log(sweep, path);
  const size_t earlier = sweep.size() - log.pending().size();
  {
    Progress progress(console, "sweeping");
    log.run_pending({threads, [&](size_t done, size_t total) { progress.update(done, total); }});
  }
  log.finish();

  const bool all_failed = log.failed_points() == sweep.size();
  const Warnings warnings = all_failed ? Warnings() : log.warnings();
  Json result{
      {"points", sweep.size()}, {"resumed", earlier}, {"failed", log.failed_points()}, {"warnings", to_json(warnings)}};
  if (arguments.has("--json")) result["rows"] = log.rows();
  const std::string text =
      path.empty() ? log.text()
                   : fmt::format("{}: {} points, {} of them from an earlier run\n", path, sweep.size(), earlier);
  print_result(result, text, warnings, arguments, console);
  if (all_failed) throw InputError("every point failed; the first with: " + log.first_error());
  return 0;
}

}  // namespace

Command sweep_command() {
  using Kind = Option::Kind;
  const std::vector<Option> own{
      {"scenario", "A JSON file, or - for standard input"},
      {"--vary", "A key and its values, as cluster.nodes=2,4,8 or seed=1..100; may be repeated", Kind::kList},
      {"-o,--output", "A .csv or .jsonl file, written as points end and resumed if it is there (default: print CSV)"},
      {"--column", "A further key of the result to record, as training.communication.days; may be repeated",
       Kind::kList},
      {"--threads", "Points to run at once (default: one for each core)"}};
  return {"sweep",
          "Simulate a scenario over a grid of values",
          joined({own, override_options()}),
          run_sweep_command,
          {"sweep examples/oracle-alltoall.json --vary cluster.nodes=2,4 --vary seed=1..3"}};
}

}  // namespace gradwire
