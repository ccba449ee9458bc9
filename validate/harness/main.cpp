#include <cstdio>
#include <cstdlib>

#include "gpu/collectives.h"
#include "gpu/kernel_suites.h"
#include "gpu/machine.h"
#include "host/error.h"
#include "host/nccl_environment.h"

namespace probe {
namespace {

void complain(const std::string& message) { std::fprintf(stderr, "gradwire-probe: %s\n", message.c_str()); }

void record_failure(Report& report, const std::string& message) {
  try {
    report.fail(message);
  } catch (const std::exception& error) {
    complain(error.what());
  }
}

void run(const Options& options) {
  const Environment inherited = process_environment();
  const Launch launch = detect_launch(inherited, options.rendezvous);
  if (launch.size > 1 && (options.command == Command::kKernels || options.loopback_ranks > 0)) {
    throw BadInput("kernels and --loopback run as one process, and the launcher started " +
                   std::to_string(launch.size));
  }
  for (const auto& [name, value] : nccl_settings(options, inherited)) setenv(name.c_str(), value.c_str(), 1);
  visible_gpus();  // before an earlier output is replaced

  Report report(launch.rank == 0 ? options.output : "");
  const Fatal fatal = [&](const std::string& message) {
    record_failure(report, message);
    complain(message);
    std::fflush(nullptr);
    std::_Exit(1);
  };
  try {
    if (options.command == Command::kKernels) {
      measure_kernels(options, report);
    } else {
      measure_collectives(options, launch, report, fatal);
    }
  } catch (const std::exception& error) {
    record_failure(report, error.what());
    throw;
  }
  report.finish();
}

}  // namespace
}  // namespace probe

int main(int argc, char** argv) {
  try {
    const probe::Options options = probe::parse_options({argv + 1, argv + argc});
    if (options.command == probe::Command::kHelp) {
      std::fputs(probe::kUsage, stdout);
    } else {
      probe::run(options);
    }
    return 0;
  } catch (const probe::BadInput& error) {
    probe::complain(error.what());
    return 2;
  } catch (const std::exception& error) {
    probe::complain(error.what());
    return 1;
  }
}
