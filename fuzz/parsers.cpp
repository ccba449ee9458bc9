// libFuzzer's way into each parser. The variable PARSER names one; fuzz/seeds has a folder for each.
// An InputError is a parser's right answer to bad input. Any other exception, a crash or a hang is a fault.
#include <sys/mman.h>
#include <unistd.h>

#include <cmath>
#include <cstdlib>
#include <map>
#include <nlohmann/json.hpp>
#include <numeric>
#include <sstream>

#include "io/cluster_reader.h"
#include "io/files.h"
#include "io/import/hardware.h"
#include "io/import/hugging_face.h"
#include "io/import/jobs/edits.h"
#include "io/import/log_files.h"
#include "io/import/traces.h"
#include "io/quantities.h"
#include "io/result_writer.h"
#include "io/scenario_reader.h"
#include "scenario/simulate.h"
#include "sim/error.h"
#include "topologies/cluster.h"

namespace gradwire {
namespace {

void require(bool holds) {
  if (!holds) std::abort();
}

// For readers that take a path: the input as a file in memory.
std::string path_of(const std::string& input) {
  static const int kFile = memfd_create("input", 0);
  require(ftruncate(kFile, 0) == 0 && pwrite(kFile, input.data(), input.size(), 0) == std::ssize(input));
  return "/proc/self/fd/" + std::to_string(kFile);
}

// A document, and then an override on the last line.
void fuzz_json(const std::string& input) {
  const size_t last_line = input.rfind('\n');
  Json document = parse_json(input.substr(0, last_line), "input");
  require(parse_json(document.dump(), "again") == document);
  apply_override(document, input.substr(last_line + 1));
}

void fuzz_quantity(const std::string& input) {
  if (input.empty()) return;
  const std::string text = input.substr(1);
  switch (input.front()) {
    case 'b': return require(parse_bytes(text) >= Bytes());
    case 'r': return require(parse_rate(text) >= Rate());
    case 's': return require(parse_seconds(text) >= 0);
    default: return require(parse_count(text) >= 0);
  }
}

void fuzz_trace(const std::string& input) {
  std::istringstream source(input);
  const std::vector<RankTrace> traces{read_trace(source, "job.0.et", 0)};
  std::vector<GpuId> gpus(traces[0].world > 0 && traces[0].world <= 64 ? traces[0].world : 8);
  std::iota(gpus.begin(), gpus.end(), 0);
  for (int index = 0; index < std::ssize(traces[0].ops); ++index) {
    require(traces[0].ops[index].time >= Duration());
    for (const int earlier : traces[0].ops[index].after) require(earlier >= 0 && earlier < index);
  }
  Warnings warnings;
  simulated_replay(traces, gpus, warnings);
}

void fuzz_node(const std::string& input) {
  const NodeListing listing = read_node_listing(to_utf8(input), "input");
  for (int index = 0; index < std::ssize(listing.parts); ++index) {
    const NodeListing::Part& part = listing.parts[index];
    require(part.parent < index && (part.parent < 0) == (part.kind == NodeListing::Kind::kCpu));
  }
  const Cluster built(cluster_spec_of({{"node", {{"topology", path_of(input)}, {"gpu", "h100-sxm"}}}}));
}

void fuzz_fabric(const std::string& input) {
  const SwitchList list = read_ns3_topology(to_utf8(input), "input").switches;
  for (const SwitchList::Cable& cable : list.cables) require(std::max(cable.from, cable.to) < std::ssize(list.names));
  const Cluster built(cluster_spec_of({{"fabric", {{"file", path_of(input)}}}}));
}

void fuzz_log(const std::string& input) {
  for (const LogRun& run : parse_log_file(to_utf8(input), "input").runs) {
    for (const LogRow& row : run.rows) require(row.bytes >= 0 && std::isfinite(row.seconds));
  }
}

void fuzz_hugging_face(const std::string& input) {
  Warnings warnings;
  shape_from_hugging_face(path_of(input), warnings);
}

// The name's ending chooses the reader. The model is given where the file has none, so that the rest is read too.
void fuzz_job(const std::string& name, const std::string& input) {
  Json given = Json::object();
  if (input.size() % 2 == 1) given["training"] = {{"model", "gpt2-124m"}, {"seq_len", 1024}};
  const jobs::JobFiles files = jobs::read_job_files({{name, to_utf8(input)}}, {}, given);
  const jobs::ImportedJob job = jobs::import_job(files, 8);
  require(!job.step_s || *job.step_s > 0);
  const Scenario scenario = read_scenario(*job.scenario);
  for (const jobs::JobEdit& edit : jobs::edits_of(files, scenario.training().run)) jobs::written_form(files, edit);
}

// Simulates it too, if it is small. A NaN or an infinity would be written as null.
void fuzz_scenario(const std::string& input) {
  const Json scenario = with_plain_keys(parse_json(input, "input"));
  const std::string text = scenario.dump();
  // These could name a file, or start the packet engine's program.
  for (const char* word : {"\"/", "..", "packet"}) {
    if (text.find(word) != std::string::npos) return;
  }
  if (!scenario.contains("cluster") || Cluster(cluster_spec_of(scenario["cluster"])).gpu_count() > 32) return;
  const Json::json_pointer batch("/training/global_batch");
  if (scenario.contains(batch) && scenario[batch] > 256) return;
  require(to_json(simulate(read_scenario(scenario))).dump().find(":null") == std::string::npos);
}

}  // namespace
}  // namespace gradwire

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  using namespace gradwire;
  static const std::map<std::string, void (*)(const std::string&)> kParsers{
      {"json", fuzz_json},
      {"quantity", fuzz_quantity},
      {"trace", fuzz_trace},
      {"node", fuzz_node},
      {"fabric", fuzz_fabric},
      {"log", fuzz_log},
      {"scenario", fuzz_scenario},
      {"hugging_face", fuzz_hugging_face},
      {"job_script", [](const std::string& input) { fuzz_job("job.sh", input); }},
      {"job_yaml", [](const std::string& input) { fuzz_job("job.yaml", input); }},
      {"job_toml", [](const std::string& input) { fuzz_job("job.toml", input); }},
      {"job_json", [](const std::string& input) { fuzz_job("job.json", input); }},
      {"job_log", [](const std::string& input) { fuzz_job("job", input); }}};
  const char* name = std::getenv("PARSER");
  try {
    kParsers.at(name != nullptr ? name : "json")({data, size});
  } catch (const InputError&) {
    return 0;
  }
  return 0;
}
