#include <gmock/gmock.h>

#include <map>
#include <random>

#include "sim/error.h"
#include "tests/bed.h"
#include "workloads/group_costs.h"
#include "workloads/job_runner.h"
#include "workloads/job_simulation.h"
#include "workloads/processor.h"

namespace gradwire {
namespace {

using test::Bed;
using testing::AllOf;
using testing::HasSubstr;

constexpr std::string_view kEightLoneGpus =
    R"({"nodes": 8, "transport": "roce", "node": {"gpus": 1, "nic_rate": "100Gb/s"}})";

Step collective_step(int slot, Op op, Bytes size, int stream = 0) { return {Collective{slot, {op, size}}, stream}; }

// Rank r has GPU r and program `programs[r]`, and its slots stand for the groups that it is in, in their order.
Job job_with(const std::vector<std::vector<Step>>& all, const std::vector<int>& programs,
             std::vector<std::vector<int>> groups) {
  Job job{.groups = std::move(groups), .parts = {"all"}};
  for (const std::vector<Step>& steps : all) job.programs.emplace_back(steps);
  for (const int program : programs)
    job.ranks.push_back({.gpu = static_cast<int>(job.ranks.size()), .program = program});
  for (int group = 0; group < std::ssize(job.groups); ++group) {
    for (const int rank : job.groups[group]) job.ranks[rank].groups.push_back(group);
  }
  return job;
}

TEST(Job, FourRanksAllReduceAndThenAllEightAllGather) {
  Bed bed(kEightLoneGpus);
  const Bytes size = mebibytes(64);
  const Job job = job_with({{collective_step(0, Op::kAllReduce, size), collective_step(1, Op::kAllGather, size)},
                            {collective_step(0, Op::kAllGather, size)}},
                           {0, 0, 0, 0, 1, 1, 1, 1}, {{0, 1, 2, 3}, {0, 1, 2, 3, 4, 5, 6, 7}});
  Group four = bed.network.group({0, 1, 2, 3});
  Group eight = bed.everyone();
  const Duration first = bed.network.cost(four, {Op::kAllReduce, size}).time;
  const JobResult result = run_job(job, bed.network, {.record_timeline = true});
  EXPECT_NEAR(result.time / (first + bed.network.cost(eight, {Op::kAllGather, size}).time), 1, 1e-6);
  const auto late = std::ranges::find(result.timeline, 4, &StepSpan::rank);
  ASSERT_NE(late, result.timeline.end());
  EXPECT_NEAR(late->start / first, 1, 1e-6);
}

TEST(Job, ADeadlockSaysWhoWaitsForWhom) {
  Bed bed(kEightLoneGpus);
  const Step first = collective_step(0, Op::kAllReduce, mebibytes(1));
  const Step second = collective_step(1, Op::kAllGather, mebibytes(1));
  const Job job = job_with({{first, second}, {second, first}}, {0, 1}, {{0, 1}, {0, 1}});
  EXPECT_THAT([&] { run_job(job, bed.network); },
              testing::ThrowsMessage<SimulationError>(
                  AllOf(HasSubstr("rank 0 waits in step 0 (all_reduce of 1 MiB) for rank 1"),
                        HasSubstr("rank 1 waits in step 0 (all_gather of 1 MiB) for rank 0"))));
}

TEST(Job, ACollectiveSlowsTheComputeThatItOverlaps) {
  Bed bed(kEightLoneGpus);
  const Call call{Op::kAllReduce, mebibytes(256)};
  const Job job = job_with({{{Compute{seconds(1)}}, collective_step(0, call.op, call.size, 1)}}, {0, 0}, {{0, 1}});
  Group pair = bed.network.group({0, 1});
  const Cost cost = bed.network.cost(pair, call);
  const double lost_share = bed.constants.number("nccl.overlap_loss") +
                            bed.constants.number("nccl.sm_interference") * cost.blocks / bed.cluster.gpu(0).sms;
  EXPECT_NEAR(in_seconds(run_job(job, bed.network).time), 1 + lost_share * in_seconds(cost.time), 1e-9);
}

// Two collectives on the same GPUs' NICs, the second starting late.
Job competing_pair(std::mt19937& random) {
  const auto any_call = [&](int slot) {
    constexpr std::array kOps{Op::kAllReduce, Op::kAllGather, Op::kReduceScatter, Op::kAllToAll};
    return collective_step(slot, kOps.at(random() % kOps.size()), mebibytes(static_cast<int64_t>(128 + random() % 256)),
                           slot);
  };
  const Step pause{Compute{microseconds(static_cast<double>(random() % 8000))}, 1};
  return job_with({{any_call(0), pause, any_call(1)}}, std::vector<int>(8),
                  {{0, 1, 2, 3}, {4, 5, 6, 7}, {0, 2, 4, 6}, {1, 3, 5, 7}});
}

TEST(Job, FlowIsWithinFivePercentOfChunkWhenCollectivesCompete) {
  std::mt19937 random(7);
  for (int trial = 0; trial < 12; ++trial) {
    const Job job = competing_pair(random);
    const std::vector<std::string> fabric{"fabric.kind=leaf-spine", "fabric.nodes_per_leaf=2",
                                          trial % 2 == 0 ? "fabric.oversubscription=1" : "fabric.oversubscription=2"};
    Bed flow(kEightLoneGpus, fabric);
    Bed chunk(kEightLoneGpus, fabric, {.engine = EngineKind::kChunk});
    EXPECT_NEAR(run_job(job, flow.network).time / run_job(job, chunk.network).time, 1, 0.05) << "trial " << trial;
  }
}

TEST(Job, TheUnhinderedCriticalPathBoundsTheRunInWhichNoCallMeetsAnother) {
  std::mt19937 random(9);
  int tight = 0;
  for (int trial = 0; trial < 40; ++trial) {
    const Job job = competing_pair(random);
    Bed bed(kEightLoneGpus, {"fabric.kind=leaf-spine", "fabric.nodes_per_leaf=2", "fabric.routing=ecmp"},
            {.seed = random()});
    FoldedJob folded = fold_job(job, bed.network, false, [](const FoldedJob&) { return false; });
    folded.lockstep = true;
    const JobResult crowded = simulate_folded(job, folded, bed.network, {});
    for (FoldedJob::GroupClass& group : folded.groups) {
      for (CallActivity& activity : group.activities) activity.uses.clear();
    }
    const double share = crowded.least_time / simulate_folded(job, folded, bed.network, {}).time;
    EXPECT_LE(share, 1 + 1e-9) << trial;
    tight += share > 0.9 ? 1 : 0;
  }
  EXPECT_GT(tight, 20);
}

TEST(Program, GivesBackItsSteps) {
  const Call call{Op::kAllGather, mebibytes(3)};
  const Program program({{Compute{seconds(1)}, 0, 1, {}, "F0", Step::Phase::kForward},
                         {Collective{2, call, 5, false}, 1, 2, {0}, "F0", Step::Phase::kForward},
                         {HostCopy{mebibytes(7), false}, 2, 3, {1}, "update"},
                         {Recorded{seconds(2), false}, 0, 4, {2}, "update"}});
  const std::vector<Step> steps = program.steps();
  using testing::ElementsAre;
  using testing::FieldsAre;
  using testing::VariantWith;
  using enum Step::Phase;
  EXPECT_THAT(
      steps,
      ElementsAre(
          FieldsAre(VariantWith<Compute>(FieldsAre(seconds(1))), 0, 1, ElementsAre(), "F0", kForward),
          FieldsAre(VariantWith<Collective>(FieldsAre(2, call, 5, false)), 1, 2, ElementsAre(0), "F0", kForward),
          FieldsAre(VariantWith<HostCopy>(FieldsAre(mebibytes(7), false)), 2, 3, ElementsAre(1), "update", kOther),
          FieldsAre(VariantWith<Recorded>(FieldsAre(seconds(2), false)), 0, 4, ElementsAre(0, 2), "update", kOther)));
}

TEST(Job, FoldingIsExactAndGivesWayToAFault) {
  std::mt19937 random(8);
  for (int trial = 0; trial < 8; ++trial) {
    const Job job = competing_pair(random);
    const bool is_healthy = trial % 2 == 0;
    const std::vector<std::string> faults{is_healthy ? "faults=[]"
                                                     : R"(faults=[{"kind": "slow-nic", "node": 5, "factor": 0.4}])"};
    Bed folding(kEightLoneGpus, faults);
    Bed plain(kEightLoneGpus, faults, {.shortcuts = {.fold = false}});
    const JobResult few = run_job(job, folding.network);
    const JobResult all = run_job(job, plain.network);
    EXPECT_NEAR(few.time / all.time, 1, 1e-6);
    EXPECT_EQ(all.simulated_ranks, 8);
    EXPECT_EQ(few.simulated_ranks == 1, is_healthy);
  }
}

std::map<ResourceId, double> loads_of(const Cost& cost) {
  std::map<ResourceId, double> loads;
  for (const Use& use : cost.link_loads->uses) loads[use.resource] += use.coefficient * cost.work;
  return loads;
}

TEST(Job, RecalledCostsAreThoseWorkedOutAfresh) {
  const std::vector<test::Changes> clusters{
      {"fabric.kind=rail"},
      {"fabric.kind=rail", "fabric.leaves_per_pod=4", "nvlink_domain=4"},
      {"fabric.kind=rail", "fabric.leaves_per_pod=3"},
      {"fabric.kind=fat-tree", "fabric.leaves_per_pod=2", "fabric.oversubscription=4"},
      {"fabric.kind=dragonfly", "fabric.leaves_per_pod=3"},
      {"fabric.kind=multi-plane", "nodes=32", "node.gpus=1"},
      {"fabric.routing=ecmp"},
      {"transport=socket", "node.gpu_direct=false"},
      {"transport=fast-socket"},
      {"aggregation=sharp", "transport=infiniband"},
      {R"(faults=[{"kind": "slow-nic", "node": 5, "factor": 0.4}, {"kind": "slow-gpu", "rank": 17, "factor": 0.5}])"},
      {R"(faults=[{"kind": "slow-spine", "spine": 0, "factor": 0.4}])"},
  };
  const std::vector<Call> collectives{{Op::kAllReduce, mebibytes(4)}, {Op::kAllToAll, mebibytes(4)}};
  const std::vector<Call> send{{Op::kSend, mebibytes(4)}};
  std::mt19937 random(9);
  for (const test::Changes& changes : clusters) {
    Bed bed(R"({"nodes": 16, "transport": "roce", "node": {"gpus": 2, "nics": 2}, "fabric": {"nodes_per_leaf": 2}})",
            changes);
    GroupCosts recalling(bed.network);
    for (int trial = 0; trial < 60; ++trial) {
      const auto stride = static_cast<GpuId>(1 << random() % 4);
      const auto first = static_cast<GpuId>(random() % (32 - 2 * stride));
      std::vector<GpuId> gpus{first, first + stride};
      if (trial % 2 == 0) gpus.push_back(first + 2 * stride);
      const std::vector<Call>& calls = trial % 4 == 1 ? send : collectives;
      Group group = bed.network.group(gpus);
      const std::vector<Cost> recalled = recalling.of(gpus, calls);
      for (size_t call = 0; call < calls.size(); ++call) {
        const Cost fresh = bed.network.cost(group, calls[call]);
        ASSERT_EQ(recalled[call].time, fresh.time) << changes.front() << ", trial " << trial;
        ASSERT_EQ(loads_of(recalled[call]), loads_of(fresh)) << changes.front() << ", trial " << trial;
      }
    }
  }
}

TEST(Processor, EndsKernelsWhenTheSolverWould) {
  struct Bench : Process {
    Simulation simulation;
    std::function<void(uint32_t)> act;
    std::map<uint32_t, double> ends;
    void wake(uint32_t tag) override {
      if (tag % 2 == 0) return act(tag);
      ends[tag] = in_seconds(simulation.now());
    }
  };
  constexpr uint32_t kActs = 200;
  const auto amount = [](uint32_t tag) { return 0.1 + uniform_draw(hash_of(tag)); };
  const auto changes_speed = [](uint32_t tag) { return tag % 3 == 0; };
  Bench own;
  Processor processor(own.simulation);
  own.act = [&](uint32_t tag) {
    changes_speed(tag) ? processor.set_speed(amount(tag)) : processor.start(amount(tag), {&own, tag + 1});
  };
  Bench solved;
  const Uses sms{{solved.simulation.add_resource(1)}};
  solved.act = [&](uint32_t tag) {
    changes_speed(tag) ? solved.simulation.set_capacity(0, amount(tag))
                       : solved.simulation.start(amount(tag), {sms}, {&solved, tag + 1});
  };
  for (Bench* gpu : {&own, &solved}) {
    for (uint32_t act = 0; act < kActs; ++act)
      gpu->simulation.after(seconds(kActs * uniform_draw(hash_of(act, 1))), {gpu, 2 * act});
    gpu->simulation.run();
  }
  ASSERT_EQ(own.ends.size(), kActs - (kActs + 2) / 3);
  for (const auto& [tag, end] : solved.ends) EXPECT_NEAR(own.ends.at(tag), end, 1e-8) << tag;
}

}  // namespace
}  // namespace gradwire
