#include "workloads/training/bound.h"

#include <algorithm>

namespace gradwire {
namespace {

class Bound {
 public:
  Bound(const TrainingRun& run, const Placement& placement, const Cluster& cluster)
      : run_(run), layout_(run.layout), placement_(placement) {
    for (const NodeGroup& group : cluster.spec().groups) {
      const NodeSpec& node = group.node;
      const double nvlink =
          node.interconnect == Interconnect::kPcie ? 0 : node.gpu.nvlinks * node.gpu.nvlink_rate.count();
      network_rate_ = std::max(network_rate_, node.nics * node.nic_rate.count() / node.gpus);
      gpu_rate_ = std::max(gpu_rate_, std::max(nvlink, pcie_x16_rate(node.pcie_gen).count()));
      island_ = std::max({island_, node.gpus, cluster.spec().nvlink_domain});
      // A node that is partly idle lends its NICs to the rest.
      if (run.gpus % node.gpus != 0) network_rate_ = kUnlimited;
    }
  }

  double step() const {
    // The quickest way of one micro-batch through each stage's first chunk, there and back.
    std::vector<double> through(layout_.pp, kUnlimited);
    for (const Stage& stage : placement_.stages) {
      const Layer& first = stage.chunks.front().whole;
      const double back = layout_.schedule == Schedule::kZeroBubble ? 0 : pass(first.backward, stage.pace);
      through[stage.index] = std::min(through[stage.index], pass(first.forward, stage.pace) + back);
    }
    double pipeline = 0;
    double least = 0;
    double ends = kUnlimited;
    for (const Stage& stage : placement_.stages) {
      double time = 0;
      for (const Chunk& chunk : stage.chunks)
        time += pass(chunk.whole.forward, stage.pace) + pass(chunk.whole.backward, stage.pace);
      time *= stage.batch.micro_batches;
      double around = 0;
      for (int earlier = 0; earlier < stage.index; ++earlier) around += through[earlier];
      pipeline = std::max(pipeline, time + around);
      least =
          std::max(least, std::max({time, data_transfers(stage), stage_transfers(stage)}) + in_seconds(stage.update));
      if (stage.index == 0) ends = std::min(ends, exposed_at_ends(stage));
    }
    return std::max(least, pipeline + ends);
  }

 private:
  // For a group of `size` ranks that lie `stride` apart, while all such groups do the same.
  double transfer(Op op, double bytes, int stride, int size) const {
    const double local = std::clamp<double>(ceil_div(island_, stride), 1, size);
    if (op == Op::kSendRecv) return bytes / (gpu_rate_ + network_rate_);
    const double into_gpu = bytes * (size - 1) / size / (gpu_rate_ + (local < size ? network_rate_ : 0));
    if (local == size) return into_gpu;
    const double into_island = bytes * (1 - local / size) / (op == Op::kAllToAll ? 1 : local);
    return std::max(into_gpu, into_island / network_rate_);
  }

  double pass(const Pass& pass, double pace) const {
    const std::array strides{1, layout_.tp, layout_.tp};
    const std::array sizes{layout_.tp, layout_.cp, layout_.ep};
    std::array<double, kAxes.size()> overlapped{};
    double blocking = 0;
    for (const Exchange& exchange : pass.exchanges) {
      const auto axis = static_cast<size_t>(exchange.axis);
      (exchange.overlapped ? overlapped[axis] : blocking) +=
          exchange.repeats * transfer(exchange.call.op, exchange.call.size.real(), strides[axis], sizes[axis]);
    }
    double time = in_seconds(pass.compute) * pace + blocking;
    for (const Axis axis : kAxes) {
      time += std::max(0.0, overlapped[static_cast<size_t>(axis)] - in_seconds(pass.cover(axis)) * pace);
    }
    return std::max(time, in_seconds(run_.software.launch_time) * pass.launches);
  }

  // Gathers or reduces these parameters' shards, the dense ones and then the experts.
  double among_shards(const Parameters& parameters, double bytes_each) const {
    return transfer(Op::kAllGather, parameters.dense * bytes_each, layout_.tp, run_.shards()) +
           transfer(Op::kAllGather, parameters.expert * bytes_each, layout_.tp * layout_.ep, run_.expert_shards());
  }

  // With help from a switch, an all-reduce moves as little as an all-gather.
  double among_replicas(const Parameters& parameters) const {
    const auto of_pool = [&](double count, int shards, int sharing) {
      return transfer(Op::kAllGather, count * run_.gradient_bytes() / shards, layout_.tp * sharing,
                      std::max(1, run_.data_ranks() / sharing));
    };
    return of_pool(parameters.dense, run_.shards(), run_.shards()) +
           of_pool(parameters.expert, run_.expert_shards(), layout_.ep * run_.expert_shards());
  }

  // A step begins and ends in the first chunk, whose gather and reduction have one micro-batch's pass to hide behind.
  double exposed_at_ends(const Stage& stage) const {
    const Layer& first = stage.chunks.front().whole;
    const Software& software = run_.software;
    const double gather = among_shards(first.parameters, run_.element_bytes());
    const double reduce =
        std::max(among_shards(first.parameters, run_.gradient_bytes()), among_replicas(first.parameters));
    return std::max(0.0, gather - (software.overlap_parameters ? pass(first.forward, stage.pace) : 0)) +
           std::max(0.0, reduce - (software.overlap_gradients ? pass(first.backward, stage.pace) : 0));
  }

  double stage_transfers(const Stage& stage) const {
    if (layout_.pp == 1 || run_.gpus / layout_.pp < island_) return 0;
    return (2.0 * layout_.vpp - 1) * stage.batch.micro_batches * stage.boundary.real() / network_rate_;
  }

  double data_transfers(const Stage& stage) const {
    const double passes = stage.batch.micro_batches;
    return among_shards(stage.parameters, run_.element_bytes() * (run_.shards_parameters() ? 2 * passes : 1) +
                                              run_.gradient_bytes() * (run_.shards_gradients() ? passes : 1));
  }

  const TrainingRun& run_;
  const Layout& layout_;
  const Placement& placement_;
  double gpu_rate_ = 0;      // Into a GPU from its island.
  double network_rate_ = 0;  // Into a node from the fabric, for each of its GPUs.
  int island_ = 1;
};

}  // namespace

double least_step_seconds(const TrainingRun& run, const Placement& placement, const Cluster& cluster) {
  return Bound(run, placement, cluster).step();
}

}  // namespace gradwire
