#include "scenario/shared_fabric.h"

#include <fmt/core.h>

#include <deque>
#include <nlohmann/json.hpp>

#include "scenario/collective.h"
#include "scenario/network_reader.h"
#include "scenario/training.h"
#include "workloads/job_runner.h"
#include "workloads/neighbours.h"

namespace gradwire {
namespace {

constexpr size_t kMostJobs = 64;
constexpr double kCrowdedOut = 3;

struct Tenant {
  Tenant(std::string job_name, const Context& whole)
      : name(std::move(job_name)), context{whole.cluster, whole.constants, whole.network, {},
                                           whole.seed,    whole.outputs,   warnings} {}

  std::string name;
  std::vector<std::string> warnings;
  Context context;
  std::optional<CollectiveSection> collective;
  std::function<Json(const JobResult&)> report_training;
};

Job read_workload(Fields& fields, Tenant& tenant) {
  if (fields.has("collective") == fields.has("training"))
    fields.fail("collective", "give a job either \"collective\" or \"training\"");
  if (fields.has("training")) {
    PreparedTraining prepared = prepare_training(fields.object("training"), tenant.context);
    tenant.report_training = std::move(prepared.report);
    // Among its neighbours it is played whole, so alone it must be too.
    Job job = prepared.job;
    job.periods.reset();
    return job;
  }
  Fields& collective = fields.object("collective");
  const CollectiveSweep& sweep = tenant.collective.emplace(read_collective(collective, tenant.context)).sweep;
  if (sweep.sizes.size() != 1) collective.fail("sizes", "a job repeats one collective; give it one size");
  return job_of(sweep);
}

}  // namespace

void simulate_jobs(Fields& scenario, const Context& whole_cluster, Json& result) {
  Fields& list = scenario.list("jobs");
  const std::vector<std::string> indexes = list.keys();
  if (indexes.empty() || indexes.size() > kMostJobs) scenario.fail("jobs", fmt::format("list 1 to {} jobs", kMostJobs));
  std::vector<int> free = whole_cluster.nodes;
  std::deque<Tenant> tenants;
  std::vector<Job> jobs;
  for (const std::string& index : indexes) {
    Fields& fields = list.object(index);
    Tenant& tenant = tenants.emplace_back(fields.text("name", "job " + index), whole_cluster);
    if (free.empty()) list.fail(index, "no node is left for this job; raise cluster.nodes");
    const int count = fields.is_list("placement")
                          ? 0
                          : static_cast<int>(fields.integer("nodes", {1, static_cast<double>(free.size())}));
    tenant.context.nodes = read_placement(fields, free, count, whole_cluster.seed);
    jobs.push_back(read_workload(fields, tenant));
  }
  result["scenario"] = scenario.finish();

  std::vector<Duration> alone;
  Json reports = Json::array();
  for (size_t index = 0; index < jobs.size(); ++index) {
    const Tenant& tenant = tenants[index];
    const JobResult run = run_job(jobs[index], whole_cluster.network);
    alone.push_back(run.time);
    Json& report = reports.emplace_back(Json{{"name", tenant.name}, {"nodes", tenant.context.nodes}});
    if (tenant.collective) {
      report_collective(*tenant.collective, tenant.context, report);
    } else {
      report["training"] = tenant.report_training(run);
    }
    for (const std::string& warning : tenant.warnings) whole_cluster.warnings.push_back(tenant.name + ": " + warning);
  }
  for (size_t index = 0; index < jobs.size(); ++index) {
    const Duration shared = time_among_neighbours(jobs, alone, index, whole_cluster.network);
    reports[index].update({{"alone_s", in_seconds(alone[index])},
                           {"shared_s", in_seconds(shared)},
                           {"slowdown", alone[index] > Duration() ? shared / alone[index] : 1.0}});
    if (shared <= alone[index] * kCrowdedOut) continue;
    whole_cluster.warnings.push_back(
        tenants[index].name +
        ": a full link is shared by connection here, so a job with many, such as an all-to-all, crowds out one with "
        "few; switches that share by port or traffic class would slow it less");
  }
  result["jobs"] = std::move(reports);
}

}  // namespace gradwire
