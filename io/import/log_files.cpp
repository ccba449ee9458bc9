#include "io/import/log_files.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "io/names.h"
#include "io/quantities.h"
#include "scenario/cluster_description.h"
#include "sim/error.h"

namespace gradwire {
namespace {

constexpr Range kLogBytes{0, 0x1p62};
constexpr Range kLogMicroseconds{1e-6, 1e12};
constexpr Range kLogRanks{1, kMostGpus};
// Below this a buffer may stay in the L2 cache, which the kernel model leaves out.
constexpr double kBeyondCaches = 0x1p28;

// Calls `read` with each object of a list.
template <class Read>
void for_each_entry(Fields& owner, std::string_view key, Read read) {
  const Json& list = owner.raw(key);
  if (!list.is_array() && !list.is_null()) owner.fail(key, "this must be a list");
  for (size_t i = 0; i < list.size(); ++i) {
    Fields entry(list[i], fmt::format("{}[{}]", key, i));
    read(entry);
  }
}

// A document that ends after the last whole entry of one of its lists. Empty if there is none.
std::string closed_after_last_entry(const std::string& text) {
  std::string open;
  size_t end = 0;
  bool is_quoted = false;
  for (size_t i = 0; i < text.size(); ++i) {
    if (is_quoted && text[i] == '\\') {
      ++i;
    } else if (is_quoted || text[i] == '"') {
      is_quoted = is_quoted != (text[i] == '"');
    } else if (text[i] == '{' || text[i] == '[') {
      open += text[i];
    } else if ((text[i] == '}' || text[i] == ']') && !open.empty()) {
      open.pop_back();
      if (open == "{[") end = i + 1;
    }
  }
  return open.empty() || end == 0 ? "" : text.substr(0, end) + "]}";
}

void read_nccl_tests_row(Fields& result, LogRun& run) {
  LogRow row{.bytes = result.number("size", kLogBytes)};
  std::vector<bool> was_checked;
  for (const char* key : {"out_of_place", "in_place"}) {
    if (!result.is_object(key)) continue;
    Fields& group = result.object(key);
    if (row.bytes == 0 || !group.raw("alg_bw").is_number()) continue;
    const double algbw = group.number("alg_bw", {0, 1e9});
    if (!group.has("time") && algbw == 0) continue;
    const double time = group.has("time") ? group.number("time", kLogMicroseconds) * 1e-6 : row.bytes / algbw / 1e9;
    if (was_checked.empty()) row = {row.bytes, time, time, algbw, group.number("bus_bw", {0, 1e9})};
    row.fastest_seconds = std::min(row.fastest_seconds, time);
    was_checked.push_back(group.has("nwrong"));
    if (group.number("nwrong", {-1, 1e30}, 0) > 0) run.has_wrong_values = true;
  }
  if (was_checked.empty()) return;
  run.rows.push_back(row);
  note_parts(run, row.bytes, result.number("count", kLogBytes, 0), element_bytes_of(result.text("type", "float")));
  const std::string reduction = simplified(result.text("redop", ""));
  const std::string root = result.text("root", "-1");
  run.traits.reduces = !reduction.empty() && reduction != "none";
  run.traits.has_root = root.find('-') == std::string::npos;
  if (was_checked.size() == 2 && was_checked[0]) run.traits.checks_in_place = was_checked[1];
}

LogRun read_nccl_tests_json(Fields& document) {
  LogRun run;
  Fields& args = document.list("args");
  if (!args.keys().empty()) run.op = op_of_program(args.text("0"));
  if (document.has("nccl_version")) run.nccl_version = version_of_code(document.integer("nccl_version", {0, 1e9}));
  // The list holds the whole environment, secrets included.
  for (const Json& entry : document.raw("env")) {
    const std::string text = entry.is_string() ? entry.get<std::string>() : "";
    const size_t equals = text.find('=');
    if (text.starts_with("NCCL_") && equals != std::string::npos)
      run.env[text.substr(0, equals)] = text.substr(equals + 1);
  }
  Fields& config = document.object("config");
  run.gpus_per_process = config.integer("nthreads", {1, 128}, 1) * config.integer("ngpus", {1, 128}, 1);
  const auto is_on = [&](const char* key) {
    const Json& value = config.raw(key);
    return value == true || value == "true" || (value.is_number() && value != 0);
  };
  note_timing_options(run, is_on("graph"), is_on("blocking_collectives"));
  for_each_entry(config, "devices", [&](Fields& process) {
    if (process.integer("group", {0, kMostGpus}, 0) > 0) return;
    run.gpu_name = process.text("device_info", "");
    for (int gpu = 0; gpu < run.gpus_per_process && run.places.size() < kMostGpus; ++gpu)
      run.places.emplace(run.places.size(), RankPlace{process.text("hostname", ""), process.text("device_hex", "")});
  });
  for_each_entry(document, "results", [&](Fields& result) { read_nccl_tests_row(result, run); });
  if (document.object("out_of_bounds").number("count", {0, 1e30}, 0) > 0) run.has_wrong_values = true;
  return run;
}

std::vector<LogRun> read_probe_collectives(Fields& document) {
  LogRun job{.ranks = static_cast<int>(document.integer("ranks", kLogRanks)),
             .gpus_per_process = static_cast<int>(document.integer("gpus_per_process", {1, 128}, 1)),
             .gpu_name = document.object("gpu").text("name", ""),
             .nccl_version = document.object("nccl").text("version", ""),
             .network = document.object("communicator").text("network", ""),
             .is_loopback = document.text("mode") == "loopback"};
  Fields& env = document.object("nccl").object("env");
  for (const std::string& name : env.keys()) job.env[name] = env.text(name);
  Fields& pacing = document.list("pacing_Gbps");
  for (const std::string& index : pacing.keys()) job.pacing_gbps.push_back(pacing.number(index, {1e-6, 1e6}));
  for_each_entry(document, "topology", [&](Fields& rank) {
    job.places[rank.integer("rank", {0, job.ranks - 1.0})] = {
        job.is_loopback ? "loopback-" + rank.text("node") : rank.text("host"), rank.text("pci", ""),
        static_cast<int>(rank.integer("pcie_gen", {0, 99}, 0)),
        static_cast<int>(rank.integer("pcie_lanes", {0, 999}, 0))};
  });

  std::vector<LogRun> runs;
  for_each_entry(document, "collectives", [&](Fields& point) {
    const double time = point.number("time_us", kLogMicroseconds) * 1e-6;
    LogRow row{point.number("bytes", kLogBytes), time, time};
    if (row.bytes == 0) return;
    if (point.has("algorithm")) row.method = point.text("algorithm") + " " + point.text("protocol", "");
    if (runs.empty() || runs.back().op != point.text("op")) runs.emplace_back(job).op = point.text("op");
    runs.back().rows.push_back(row);
    if (point.number("wrong_values", {0, 1e30}, 0) > 0) runs.back().has_wrong_values = true;
  });
  return runs;
}

std::vector<Case> read_probe_kernels(Fields& document, const std::string& origin) {
  std::vector<Case> cases;
  std::vector<Case::Kernel> kernels;
  std::vector<double> times;
  const auto end_case = [&](const char* name) {
    const std::string id = origin + ", " + name;
    if (!times.empty())
      cases.push_back({.id = id,
                       .kind = CaseKind::kKernels,
                       .source = id,
                       .scenario = std::make_shared<Json>(),
                       .kernels = kernels,
                       .times = times});
    kernels.clear();
    times.clear();
  };
  for_each_entry(document, "gemm", [&](Fields& point) {
    constexpr Range kSide{1, 1 << 24};
    const Gemm shape{point.integer("m", kSide),
                     point.integer("n", kSide),
                     point.integer("k", kSide),
                     point.integer("batch", kSide, 1),
                     point.choice<MathFormat>("dtype", {"fp32", "tf32", "fp16", "bf16", "fp8", "fp4"}),
                     point.text("pass", "") == "wgrad"};
    kernels.emplace_back(shape);
    times.push_back(point.number("time_us", kLogMicroseconds) * 1e-6);
  });
  end_case("GEMMs");
  for_each_entry(document, "memory", [&](Fields& point) {
    const double bytes = point.number("moved_bytes", kLogBytes);
    if (bytes < kBeyondCaches) return;
    kernels.emplace_back(Case::MemoryBound{bytes});
    times.push_back(point.number("time_us", kLogMicroseconds) * 1e-6);
  });
  end_case("memory");
  return cases;
}

void read_probe(Fields& document, const std::string& origin, LogFile& file) {
  if (document.integer("version", {1, 1e6}) > 1) document.fail("version", "a newer probe wrote this; update gradwire");
  const std::string mode = document.text("mode");
  if (mode == "time-sliced")
    document.fail("mode", "its ranks took turns on one GPU, so the times mean nothing; use the probe's --loopback");
  if (!document.boolean("complete", true))
    file.warnings.push_back({Warning::Code::kIncomplete, "the probe was stopped before it finished"});
  Fields& warnings = document.list("warnings");
  for (const std::string& index : warnings.keys())
    file.warnings.push_back({Warning::Code::kFinding, warnings.text(index)});
  if (mode != "kernels") {
    file.runs = read_probe_collectives(document);
  } else if (document.boolean("quick", false)) {
    document.fail("quick", "a smoke test's timings are too short to fit to; run the probe without --quick");
  } else {
    file.cases = read_probe_kernels(document, origin);
    file.gpu_name = document.object("gpu").text("name", "");
  }
}

bool is_case_line(const Json& line) {
  return line.is_object() && (line.contains("scenario") || line.contains("common"));
}

// A fit takes only the times of core cases.
LogFile read_case_file(const std::string& text, const std::string& origin) {
  LogFile file{.cases = parse_cases(text, origin, {})};
  for (const Case& one : file.cases) {
    if (file.gpu_name.empty()) file.gpu_name = one.gpu_name;
    if (one.times.empty())
      file.warnings.push_back({Warning::Code::kNoEffect, one.id + " has no measured time, and is passed over"});
  }
  for (const Grade grade : {Grade::kRough, Grade::kFaulty}) {
    if (const size_t count = parse_cases(text, origin, {.grade = grade}).size(); count > 0)
      file.warnings.push_back(
          {Warning::Code::kNoEffect, fmt::format("{} case(s) of grade {} are passed over", count, spelling(grade))});
  }
  return file;
}

// Where the text begins, after any lines of comment. nccl-tests' own begin with # too, but no brace follows them.
size_t after_comments(const std::string& text) {
  size_t start = text.find_first_not_of(" \t\r\n");
  while (start < text.size() && (text[start] == '#' || text.compare(start, 2, "//") == 0))
    start = text.find_first_not_of(" \t\r\n", text.find('\n', start));
  return start;
}

LogFile parse_json_log(const std::string& text, size_t start, const std::string& origin) {
  const std::string first_line = text.substr(start, text.find('\n', start) - start);
  if (text[start] == '[' || (Json::accept(first_line) && is_case_line(parse_json(first_line, origin))))
    return read_case_file(text, origin);
  LogFile file;
  const std::string repaired = closed_after_last_entry(text);
  if (!repaired.empty())
    file.warnings.push_back({Warning::Code::kIncomplete, "the file is cut off; its whole entries are read"});
  const Json json = parse_json(repaired.empty() ? text : repaired, origin);
  if (is_case_line(json)) return read_case_file(json.dump(), origin);
  try {
    Fields document(json, "");
    if (document.raw("format") == "gradwire-probe") {
      read_probe(document, origin, file);
    } else if (document.has("results")) {
      file.runs.push_back(read_nccl_tests_json(document));
    }
  } catch (const InputError& error) {
    throw error.within(origin);
  }
  return file;
}

}  // namespace

LogFile parse_log_file(const std::string& text, const std::string& origin) {
  const size_t start = after_comments(text);
  // Launchers' prefixes begin with a square bracket too.
  const bool is_json = start < text.size() && (text[start] == '{' || (text[start] == '[' && Json::accept(text, true)));
  LogFile file = is_json ? parse_json_log(text, start, origin) : LogFile{.runs = parse_nccl_tests(text)};
  std::erase_if(file.runs, [](const LogRun& run) { return run.rows.empty(); });
  std::erase_if(file.cases, [](const Case& one) { return one.times.empty(); });
  if (file.runs.empty() && file.cases.empty()) {
    if (text.find(" failure ") != std::string::npos)
      throw InputError(origin + ": the test failed before its first timing; read the log for the cause");
    throw InputError(origin +
                     ": there is no timing in it; give the output of nccl-tests or gradwire-probe, or a file of cases");
  }
  return file;
}

}  // namespace gradwire
