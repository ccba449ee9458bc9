#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "app/collective_options.h"
#include "app/scenario_options.h"
#include "io/quantities.h"
#include "sim/error.h"

namespace gradwire {
namespace {

constexpr size_t kMostSizes = 10'000;

template <class Parse>
auto parsed(const Arguments& arguments, const std::string& name, const std::string& fallback, Parse parse) {
  try {
    return parse(arguments.value(name, fallback));
  } catch (const InputError& error) {
    throw InputError(fmt::format("{} {}: {}", name, arguments.value(name), error.what()));
  }
}

}  // namespace

// As nccl-tests steps, except that with no step given the sizes double.
Json collective_sizes(const Arguments& arguments) {
  const bool adds = arguments.has("--stepbytes") && !arguments.has("--stepfactor");
  const Bytes first = parsed(arguments, "--minbytes", "8", parse_bytes);
  const Bytes last = parsed(arguments, "--maxbytes", arguments.value("--minbytes", "8G"), parse_bytes);
  const Bytes step = parsed(arguments, "--stepbytes", "1", parse_bytes);
  const double factor = parsed(arguments, "--stepfactor", "2", parse_count);
  if (first > last) throw InputError(fmt::format("-b {} is above -e {}; swap them", first.count(), last.count()));
  if (factor <= 1 || factor > 1e6 || step == Bytes()) throw InputError("-f must be above 1, and -i above 0; try -f 2");
  Json sizes = Json::array();
  double size = first.real();
  while (size <= last.real()) {
    if (sizes.size() == kMostSizes)
      throw InputError(fmt::format("that makes more than {} sizes; take larger steps, such as -f 2", kMostSizes));
    sizes.push_back(static_cast<int64_t>(size));
    size = adds ? size + step.real() : std::max(size + 1, std::floor(size * factor));
  }
  return sizes;
}

std::vector<Option> collective_options() {
  using Kind = Option::Kind;
  return {{"--op", "all_reduce (default), all_gather, reduce_scatter, broadcast, reduce, alltoall or sendrecv",
           Kind::kValue, "collective.op"},
          {"-b,--minbytes", "First size (default 8); K, M and G are powers of 1024"},
          {"-e,--maxbytes", "Last size (default: the first if that is given, else 8G)"},
          {"-f,--stepfactor", "Multiply the size by this (default 2)"},
          {"-i,--stepbytes", "Add this to the size instead"},
          {"-d,--datatype", "float (default), half, bfloat16, ...", Kind::kValue, "collective.datatype"},
          {"-g,--ngpus", "GPUs that one process drives (default 1)", Kind::kValue, "collective.gpus_per_process"},
          {"--gpus-per-node", "GPUs used on each node (default all)", Kind::kValue, "collective.gpus_per_node"}};
}

Command collective_command() {
  const auto run = [](const Arguments& arguments, Console& console) {
    const Json base{{"cluster", Json::object()}, {"collective", {{"sizes", collective_sizes(arguments)}}}};
    return simulate_and_print(scenario_from(arguments, base), arguments, console);
  };
  return {"collective",
          "Simulate nccl-tests on a cluster",
          joined({collective_options(), cluster_options(), output_options(Workloads::kCollectives)}),
          run,
          {"collective --cluster dgx-h100 --nodes 4 -b 1M -e 1G -f 8",
           "collective --cluster aws-p5 --nodes 2 --op all_gather -b 4M --explain"},
          true};
}

}  // namespace gradwire
