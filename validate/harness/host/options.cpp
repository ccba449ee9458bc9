#include "host/options.h"

#include <algorithm>
#include <filesystem>

#include "host/error.h"
#include "host/scenario.h"

namespace probe {

const char* const kUsage = R"(Measures real GPUs, to calibrate gradwire or diagnose a cluster.

gradwire-probe collectives [SCENARIO.json] -o OUT.json
  --op LIST               all_reduce, all_gather, reduce_scatter, broadcast, reduce, alltoall,
                          sendrecv, or all (the scenario's, else all)
  --sizes LIST            such as 1KiB,64MiB; 8..1GiB doubles (the scenario's, else 8..1GiB)
  --gpus N                GPUs of each process (the scenario's gpus_per_process, else 1)
  --iterations N          calls timed together (20)
  --warmup N              calls before timing (5)
  --repeats N             timings of each size; the median is reported (3)
  --rendezvous HOST:PORT  where the first process listens (from the launcher)
  --timeout TIME          longest wait for other ranks, or for one timing (5min)
  --nccl-log FILE         keep NCCL's log, and record its choice for each size
  --loopback N            N ranks on one GPU, over TCP on loopback; says nothing of NVLink or RDMA
  --pace LIST             with --loopback: one rate for every socket, or one for each data socket
                          of a connection, such as 1Gb/s,3Gb/s (the scenario's, else none)

gradwire-probe kernels -o OUT.json
  --only LIST             throttle, gemm, memory, transfer, launch, overlap, blocks (all)
  --point-time TIME       how long each GEMM runs (400ms)
  --quick                 a few small points of each kind, as a smoke test

Exit status: 0 done, 2 bad input, 1 anything else (no GPU, a CUDA or NCCL error, wrong values).
)";

namespace {

const std::vector<std::string> kCollectiveFlags = {"-o",           "--op",       "--sizes",    "--gpus",
                                                   "--iterations", "--warmup",   "--repeats",  "--rendezvous",
                                                   "--timeout",    "--nccl-log", "--loopback", "--pace"};
const std::vector<std::string> kKernelFlags = {"-o", "--only", "--point-time", "--quick"};
const std::vector<std::string> kSuites = {"throttle", "gemm", "memory", "transfer", "launch", "overlap", "blocks"};

struct CommandLine {
  std::map<std::string, std::string> flags;
  std::vector<std::string> files;
};

CommandLine scan(const std::vector<std::string>& arguments, const std::vector<std::string>& known) {
  CommandLine line;
  for (size_t i = 1; i < arguments.size(); ++i) {
    const std::string& argument = arguments[i];
    if (argument.size() < 2 || argument[0] != '-') {
      line.files.push_back(argument);
      continue;
    }
    const size_t equals = argument.find('=');
    const std::string flag = argument.substr(0, equals);
    parse_choice(flag, arguments[0], known);
    if (flag == "--quick") {
      if (equals != std::string::npos) throw BadInput("--quick takes no value");
      line.flags[flag];
    } else if (equals != std::string::npos) {
      line.flags[flag] = argument.substr(equals + 1);
    } else if (++i < arguments.size()) {
      line.flags[flag] = arguments[i];
    } else {
      throw BadInput(flag + " needs a value");
    }
  }
  return line;
}

std::vector<Op> parse_ops(const std::string& list) {
  std::vector<Op> ops;
  for (const std::string& op : list == "all" ? op_names() : split(list, ',')) ops.push_back(parse_op(op, "--op"));
  return ops;
}

std::vector<int64_t> parse_sizes(const std::string& list) {
  std::vector<int64_t> sizes;
  for (const std::string& item : split(list, ',')) {
    const size_t dots = item.find("..");
    const int64_t first = parse_bytes(item.substr(0, dots), "--sizes");
    if (dots == std::string::npos) {
      sizes.push_back(first);
      continue;
    }
    const int64_t last = parse_bytes(item.substr(dots + 2), "--sizes");
    if (first == 0 || first > last) throw BadInput("--sizes: '" + item + "' must rise from above 0, as 8..1GiB does");
    for (int64_t size = first; size <= last; size *= 2) sizes.push_back(size);
  }
  return sizes;
}

std::vector<double> parse_rates(const std::string& list) {
  std::vector<double> rates;
  for (const std::string& rate : split(list, ',')) rates.push_back(parse_bytes_per_second(rate, "--pace"));
  return rates;
}

void apply(const std::string& flag, const std::string& value, Options& options) {
  if (flag == "-o") options.output = value;
  if (flag == "--op") options.ops = parse_ops(value);
  if (flag == "--sizes") options.sizes = parse_sizes(value);
  if (flag == "--gpus") options.gpus_per_process = parse_count(value, flag, 1);
  if (flag == "--iterations") options.iterations = parse_count(value, flag, 1);
  if (flag == "--warmup") options.warmup = parse_count(value, flag, 0);
  if (flag == "--repeats") options.repeats = parse_count(value, flag, 1);
  if (flag == "--rendezvous") options.rendezvous = value;
  if (flag == "--timeout") options.timeout_s = parse_seconds(value, flag);
  if (flag == "--nccl-log") options.nccl_log = value;
  if (flag == "--loopback") options.loopback_ranks = parse_count(value, flag, 2);
  if (flag == "--pace") options.pacing_bytes_per_s = parse_rates(value);
  if (flag == "--only") options.suites = split(value, ',');
  if (flag == "--point-time") options.point_s = parse_seconds(value, flag);
  if (flag == "--quick") options.quick = true;
}

void check_loopback(const CommandLine& line, Options& options) {
  if (options.loopback_ranks == 0) {
    if (line.flags.count("--pace") != 0) throw BadInput("--pace needs --loopback N");
    options.pacing_bytes_per_s.clear();  // on a real network, a scenario's flow rates are a description
    return;
  }
  for (const std::string flag : {"--gpus", "--rendezvous"}) {
    if (line.flags.count(flag) != 0) throw BadInput("--loopback is one process on one GPU: leave out " + flag);
  }
}

void check_gpus_per_node(Options& options) {
  if (!options.gpus_per_node || options.loopback_ranks > 0) return;
  options.gpus_per_node = std::max(*options.gpus_per_node, options.gpus_per_process);  // --gpus overrides
  if (*options.gpus_per_node % options.gpus_per_process == 0) return;
  throw BadInput("collective.gpus_per_node: " + std::to_string(*options.gpus_per_node) +
                 " GPUs do not divide among processes of " + std::to_string(options.gpus_per_process) +
                 "; change it, or --gpus");
}

// Written files are replaced, which must not happen to a device, a folder or an input.
void check_replaceable(const std::string& flag, const std::string& path, const std::vector<std::string>& others) {
  namespace fs = std::filesystem;
  if (fs::exists(path) && !fs::is_regular_file(path)) throw BadInput(flag + ": '" + path + "' is not a plain file");
  const auto resolved = [](const std::string& file) { return fs::weakly_canonical(fs::absolute(file)); };
  const auto is_same = [&](const std::string& other) { return resolved(other) == resolved(path); };
  if (std::any_of(others.begin(), others.end(), is_same)) {
    throw BadInput(flag + ": '" + path + "' is also another argument, and would be overwritten");
  }
}

}  // namespace

Options parse_options(const std::vector<std::string>& arguments) {
  Options options;
  const auto asks_for_help = [](const std::string& argument) { return argument == "-h" || argument == "--help"; };
  if (std::any_of(arguments.begin(), arguments.end(), asks_for_help)) return options;
  if (arguments.empty()) throw BadInput("give a command, collectives or kernels; --help describes them");

  const bool collectives = parse_choice(arguments[0], "command", {"collectives", "kernels"}) == 0;
  options.command = collectives ? Command::kCollectives : Command::kKernels;
  CommandLine line = scan(arguments, collectives ? kCollectiveFlags : kKernelFlags);
  if (line.files.size() > (collectives ? 1 : 0)) throw BadInput("unexpected argument '" + line.files.back() + "'");

  options.ops = parse_ops("all");
  options.sizes = parse_sizes("8..1GiB");
  options.suites = kSuites;
  if (!line.files.empty()) apply_scenario_file(line.files[0], options);
  for (const auto& [flag, value] : line.flags) apply(flag, value, options);

  for (const std::string& suite : options.suites) parse_choice(suite, "--only", kSuites);
  check_loopback(line, options);
  check_gpus_per_node(options);
  if (options.output.empty()) throw BadInput("name the output file with -o OUT.json");
  check_replaceable("-o", options.output, line.files);
  line.files.push_back(options.output);
  if (!options.nccl_log.empty()) check_replaceable("--nccl-log", options.nccl_log, line.files);
  return options;
}

}  // namespace probe
