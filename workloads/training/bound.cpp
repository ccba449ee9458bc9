#include "workloads/training/bound.h"

#include <algorithm>

#include "sim/error.h"
#include "workloads/training/expert_overlap.h"

namespace gradwire {
namespace {

// All in seconds. It takes the best of each rate among the cluster's kinds of node.
class StepBound {
 public:
  StepBound(const TrainingRun& run, const Cluster& cluster)
      : run_(run), schedule_(schedule_of(run.layout)), overlaps_experts_(overlaps_experts(run)) {
    for (const NodeGroup& group : cluster.spec().groups) {
      const NodeSpec& node = group.node;
      const double nvlink =
          node.interconnect == Interconnect::kPcie ? 0 : node.gpu.nvlinks * node.gpu.nvlink_rate.count();
      network_rate_ = std::max(network_rate_, node.nics * node.nic_rate.count() / node.gpus);
      local_rate_ = std::max(local_rate_, std::max(nvlink, pcie_x16_rate(node.pcie_gen).count()));
      domain_gpus_ = std::max({domain_gpus_, node.gpus, cluster.spec().nvlink_domain});
      // A node that is partly idle lends its NICs to the rest.
      if (run.gpus % node.gpus != 0) network_rate_ = kUnlimited;
    }
  }

  // The step is no shorter than either of two things:
  //   any one resource's work on any stage, and then the optimizer:  max(passes, gathers and reductions, sends) +
  //   update the longest chain through the pipeline:                        max(passes + bubble) + what is exposed at
  //   its ends
  double step(const std::vector<Stage>& stages) const {
    const std::vector<double> bubbles = least_bubbles(stages);
    double busiest_resource = 0;
    double pipeline = 0;
    double ends = kUnlimited;
    for (const Stage& stage : stages) {
      const double passes = all_passes(stage);
      const double busy = std::max({passes, gathers_and_reductions(stage), pipeline_sends(stage)});
      busiest_resource = std::max(busiest_resource, busy + in_seconds(stage.optimizer_step));
      pipeline = std::max(pipeline, passes + bubbles[stage.index]);
      if (stage.chunks.front().place.virtual_stage == 0) ends = std::min(ends, exposed_at_ends(stage));
    }
    return std::max(busiest_resource, pipeline + ends);
  }

 private:
  std::vector<double> least_bubbles(const std::vector<Stage>& stages) const {
    std::vector<FirstChunkSeconds> first_chunks;
    first_chunks.reserve(stages.size());
    for (const Stage& stage : stages) {
      const LayerCost& first = stage.chunks.front().total;
      first_chunks.push_back({stage.index, pass(first.forward, stage), pass(first.backward, stage)});
    }
    return schedule_->least_bubbles(first_chunks);
  }

  double passes_per_chunk(const Stage& stage) const {
    return schedule_->micro_batches_per_chunk(stage.batch.micro_batches);
  }

  // A collective on a buffer of S bytes among n ranks, l of them in each NVLink domain, while all groups of its kind do
  // the same. Whatever the algorithm, a GPU must take in the (n - 1)/n of S that it lacks, through all its links at
  // once. And the 1 - l/n of S that lies in other domains must enter this one. The l ranks can share that out among
  // their NICs, except in an all-to-all, where each needs different bytes. An all-reduce counts as an all-gather, since
  // with help from a switch it moves as little.
  double transfer(Op op, double bytes, ProcessGroup group) const {
    if (op == Op::kSendRecv) return bytes / (local_rate_ + network_rate_);
    const auto [stride, size] = shape_of(group, run_);
    const double local = std::clamp<double>(ceil_div(domain_gpus_, stride), 1, size);
    const double into_gpu = bytes * (size - 1) / size / (local_rate_ + (local < size ? network_rate_ : 0));
    if (local == size) return into_gpu;
    const double bytes_per_nic_share = bytes * (1 - local / size) / (op == Op::kAllToAll ? 1 : local);
    return std::max(into_gpu, bytes_per_nic_share / network_rate_);
  }

  double expert_transfers(const PassCost& cost) const {
    double on_links = 0;
    Duration in_kernels;
    for (const LayerCollective& collective : cost.collectives) {
      if (!is_dispatch_or_combine(collective)) continue;
      on_links += collective.repeats * transfer(collective.call.op, collective.call.size.real(), collective.group);
      in_kernels += collective.least_time * collective.repeats;
    }
    return std::max(on_links, in_seconds(in_kernels));
  }

  // Its kernels, its blocking collectives, and what each group's overlapped ones take beyond their window; or else the
  // host's launches, if those take longer.
  double pass(const PassCost& cost, const Stage& stage) const {
    std::array<double, kLayerGroups.size()> overlapped{};
    double blocking = in_seconds(cost.host_stall) + (overlaps_experts_ ? 0 : expert_transfers(cost));
    for (const LayerCollective& collective : cost.collectives) {
      if (is_dispatch_or_combine(collective)) continue;
      (collective.overlapped ? overlapped.at(static_cast<size_t>(collective.group)) : blocking) +=
          collective.repeats * transfer(collective.call.op, collective.call.size.real(), collective.group);
    }
    double time = in_seconds(cost.compute) * stage.slowdown + blocking;
    for (const ProcessGroup group : kLayerGroups) {
      const double window = in_seconds(cost.overlap_window(group)) * stage.slowdown;
      time += std::max(0.0, overlapped.at(static_cast<size_t>(group)) - window);
    }
    return std::max(time, in_seconds(cost.launching_time(run_.software)));
  }

  // Where the experts' transfers can overlap, they must still run one after another.
  double all_passes(const Stage& stage) const {
    double time = 0;
    double transfers = 0;
    for (const ModelChunk& chunk : stage.chunks) {
      time += pass(chunk.total.forward, stage) + pass(chunk.total.backward, stage);
      transfers += expert_transfers(chunk.total.forward) + expert_transfers(chunk.total.backward);
    }
    return std::max(time, transfers) * passes_per_chunk(stage);
  }

  // Gathers or reduces these parameters' shards, the dense ones and then the experts.
  double among_shards(const Parameters& parameters, double bytes_each) const {
    return transfer(Op::kAllGather, parameters.dense * bytes_each, ProcessGroup::kShards) +
           transfer(Op::kAllGather, parameters.expert * bytes_each, ProcessGroup::kExpertShards);
  }

  double one_gather(const Parameters& parameters) const {
    return among_shards(run_.shards_parameters() ? parameters : run_.trained(parameters), run_.gathered_bytes());
  }

  double one_reduction(const Parameters& parameters) const {
    return among_shards(run_.trained(parameters), run_.gradient_bytes());
  }

  // Sums one shard of their gradients.
  double among_replicas(const Parameters& all) const {
    const Parameters parameters = run_.trained(all);
    const double dense_shard = parameters.dense * run_.gradient_bytes() / run_.shards();
    const double expert_shard = parameters.expert * run_.gradient_bytes() / run_.expert_shards();
    return transfer(Op::kAllReduce, dense_shard, ProcessGroup::kReplicas) +
           transfer(Op::kAllReduce, expert_shard, ProcessGroup::kExpertReplicas);
  }

  // A step begins and ends in the first virtual stage. Its gather has only one forward pass to hide behind, and its
  // reduction one backward pass, in which shards and replicas can be summed side by side.
  double exposed_at_ends(const Stage& stage) const {
    const LayerCost& first = stage.chunks.front().total;
    const Software& software = run_.software;
    const double gather = one_gather(first.parameters);
    // Where weight gradients are put off, other stages may still be at work on theirs while this one reduces.
    const double reduce = schedule_->defers_weight_gradients()
                              ? 0
                              : std::max(one_reduction(first.parameters), among_replicas(first.parameters));
    return std::max(0.0, gather - (software.overlap_parameters ? pass(first.forward, stage) : 0)) +
           std::max(0.0, reduce - (software.overlap_gradients ? pass(first.backward, stage) : 0));
  }

  // Each chunk sends every micro-batch forward and backward, where it has a neighbour on another stage. Only stages
  // that fill an NVLink domain are sure to send over the network.
  double pipeline_sends(const Stage& stage) const {
    if (run_.layout.pp == 1 || run_.ranks_per_stage() < domain_gpus_) return 0;
    double sends = 0;
    for (const ModelChunk& chunk : stage.chunks)
      sends += (chunk.place.previous_stage ? 1 : 0) + (chunk.place.next_stage ? 1 : 0);
    return sends * passes_per_chunk(stage) * stage.p2p_bytes.real() / network_rate_;
  }

  // Sharded parameters are gathered for every forward and every backward pass, and sharded gradients reduced after
  // every backward one. Otherwise each moves once.
  double gathers_and_reductions(const Stage& stage) const {
    const double gathers = run_.shards_parameters() ? 2 * passes_per_chunk(stage) : 1;
    const double reductions = run_.shards_gradients() ? passes_per_chunk(stage) : 1;
    Parameters moved = stage.parameters;
    // The root unit is gathered for only one of the two passes.
    for (const ModelChunk& chunk : stage.chunks)
      moved.dense -= run_.shards_parameters() ? chunk.total.root_parameters / 2 : 0;
    return one_gather(moved) * gathers + one_reduction(stage.parameters) * reductions;
  }

  const TrainingRun& run_;
  std::unique_ptr<const PipelineSchedule> schedule_;
  bool overlaps_experts_;
  double local_rate_ = 0;    // Into a GPU from its NVLink domain, or from its node if there is none.
  double network_rate_ = 0;  // Into a node from the fabric, for each of its GPUs.
  int domain_gpus_ = 1;
};

}  // namespace

double least_step_seconds(const TrainingRun& run, const Placement& placement, const Cluster& cluster) {
  precondition(std::ssize(placement.gpus) == run.gpus, "the placement is of this run");
  return StepBound(run, cluster).step(placement.stages);
}

}  // namespace gradwire
