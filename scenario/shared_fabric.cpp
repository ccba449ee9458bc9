#include "scenario/shared_fabric.h"

#include <utility>

#include "scenario/collective.h"
#include "scenario/training.h"
#include "workloads/job_runner.h"
#include "workloads/neighbours.h"

namespace gradwire {
namespace {

constexpr double kCrowdedOutSlowdown = 3;

std::string crowding_text(const Scenario& scenario) {
  const Transport transport = scenario.cluster.spec.transport;
  const bool only_pauses = transport == Transport::kInfiniband ||
                           (transport == Transport::kRoce && !scenario.packet.value_or(PacketOptions()).dcqcn);
  if (only_pauses && scenario.network.engine != EngineKind::kPacket) {
    return "this slowdown may be several times too high: this engine shares a full link by connection, but pauses "
           "share it by port; check with --set engine=packet";
  }
  return "a job with many connections, such as an all-to-all, crowds out one with few; cluster.fabric.traffic_classes "
         "would shield it";
}

// Fills in what the tenant does alone, and returns its job.
Job run_alone(const Tenant& tenant, const Context& whole, TenantResult& result) {
  Warnings warnings;
  const Context context{whole.scenario, whole.cluster, whole.network, tenant.nodes,
                        whole.outputs,  warnings,      result.links};
  Job job;
  if (const auto* collective = std::get_if<CollectiveWorkload>(&tenant.workload)) {
    job = job_of(sweep_of(*collective, context));
    result.time_alone = run_job(job, whole.network).time;
    result.alone = simulate_workload(*collective, context);
  } else {
    const PlacedTraining placed(std::get<TrainingWorkload>(tenant.workload), context);
    job = placed.job();
    // Among its neighbours it is played whole, so alone it must be too.
    job.periods.reset();
    if (std::exchange(job.interlude, std::nullopt))
      warnings.push_back(
          {Warning::Code::kApproximated, "among other jobs, the synchronisation of its sites is left out"});
    const JobResult step = run_job(job, whole.network);
    result.time_alone = step.time;
    result.alone = placed.result(step);
  }
  for (Rank& rank : job.ranks) rank.traffic_class = tenant.traffic_class;
  for (const Warning& warning : warnings) whole.warnings.push_back(warning.about(tenant.name));
  return job;
}

}  // namespace

std::vector<TenantResult> simulate_workload(const std::vector<Tenant>& tenants, const Context& whole_cluster) {
  std::vector<TenantResult> results(tenants.size());
  std::vector<Job> jobs;
  std::vector<Duration> alone;
  for (size_t index = 0; index < tenants.size(); ++index) {
    jobs.push_back(run_alone(tenants[index], whole_cluster, results[index]));
    alone.push_back(results[index].time_alone);
  }
  for (size_t index = 0; index < tenants.size(); ++index) {
    results[index].time_shared = time_among_neighbours(jobs, alone, index, whole_cluster.network);
    if (results[index].slowdown() <= kCrowdedOutSlowdown || tenants[index].traffic_class != 0) continue;
    const Warning warning{Warning::Code::kApproximated, crowding_text(whole_cluster.scenario)};
    whole_cluster.warnings.push_back(warning.about(tenants[index].name));
  }
  return results;
}

}  // namespace gradwire
