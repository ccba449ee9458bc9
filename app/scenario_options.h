#pragma once

#include "app/printing.h"
#include "io/json.h"
#include "studies/run.h"

// What the commands that simulate a scenario have in common.
namespace gradwire {

// Options that describe the cluster, NCCL and the engine; --set and --json.
std::vector<Option> cluster_options();
// --set and --json alone.
std::vector<Option> override_options();
// --print-scenario, and the files and extras that simulate_and_print can give.
enum class Workloads { kAny, kCollectives, kSteps };
std::vector<Option> output_options(Workloads workloads);
std::vector<Option> joined(std::initializer_list<std::vector<Option>> lists);

// `base` with the options that have keys applied to it, then --env, then --set.
Json scenario_from(const Arguments& arguments, Json base);

// A scenario file, or standard input for "-". The files that it names are looked for beside it first.
Json load_scenario(const std::string& path, Console& console);

int simulate_and_print(const LaidOut& laid_out, const Arguments& arguments, Console& console);
int simulate_and_print(const Json& scenario, const Arguments& arguments, Console& console);

}  // namespace gradwire
