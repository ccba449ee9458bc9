#include "workloads/trace.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

#include "sim/error.h"

namespace gradwire {
namespace {

constexpr double kLargestCall = 0x1p44;
constexpr double kMostMemberships = 1e8;

[[noreturn]] void refuse(const RankTrace& trace, const std::string& reason) {
  throw InputError(reason).within(trace.origin);
}

std::vector<int> members_of(const TraceGroup& group, int world) {
  std::vector<int> members = group.ranks;
  if (!members.empty()) return members;
  members.resize(world);
  std::iota(members.begin(), members.end(), 0);
  return members;
}

void require_sizes_and_groups(const RankTrace& trace) {
  int calls = 0;
  int without_size = 0;
  int without_group = 0;
  for (const TraceOp& op : trace.ops) {
    if (!op.call) continue;
    ++calls;
    const bool may_keep_its_time = !op.call->op || op.call->op == Op::kSend;
    without_size += !may_keep_its_time && !op.call->size ? 1 : 0;
    without_group += !may_keep_its_time && op.call->group < 0 ? 1 : 0;
  }
  if (without_size + without_group == 0) return;
  refuse(trace, fmt::format("of its {} NCCL calls, {} do not say their size and {} do not say their group of ranks, so "
                            "they cannot be simulated. {} With --recorded (trace.communication: \"recorded\") it "
                            "replays as it is",
                            calls, without_size, without_group, trace.how_to_record));
}

// A group as one of the set that shares out all ranks: `size` ranks, `stride` apart.
struct Tiling {
  int size;
  int stride;
};

Tiling tiling_of(const RankTrace& trace, const TraceGroup& group, int gpus) {
  if (group.ranks.empty()) return {gpus, 1};
  std::vector<int> ranks = group.ranks;
  std::ranges::sort(ranks);
  Tiling tiling{static_cast<int>(ranks.size()), ranks.size() > 1 ? ranks[1] - ranks[0] : 1};
  const auto is_out_of_step = [&](int a, int b) { return b - a != tiling.stride; };
  if (tiling.stride == 0 || std::ranges::adjacent_find(ranks, is_out_of_step) != ranks.end()) {
    refuse(trace, fmt::format("the ranks of group \"{}\" are not evenly spaced, so the other ranks' groups cannot be "
                              "derived; give every rank's trace",
                              group.name));
  }
  const int block = tiling.size * tiling.stride;
  const bool spans_job = block == trace.world;
  const int unit = spans_job ? tiling.stride : block;
  if (gpus % unit != 0) {
    refuse(trace, fmt::format("group \"{}\" ({} ranks, {} apart) cannot be repeated over {} GPUs; make trace.gpus a "
                              "multiple of {}, or give every rank's trace",
                              group.name, tiling.size, tiling.stride, gpus, unit));
  }
  if (spans_job) tiling.size = gpus / tiling.stride;
  return tiling;
}

std::vector<Step> recorded_steps(const RankTrace& trace) {
  std::vector<Step> steps;
  steps.reserve(trace.ops.size());
  for (const TraceOp& op : trace.ops) {
    const char* label = op.call ? "NCCL" : (op.part == TracePart::kHost ? "host" : "compute");
    steps.push_back(
        {Recorded{op.time, op.part == TracePart::kCompute}, op.stream, static_cast<int>(op.part), op.after, label});
  }
  return steps;
}

// Without programs.
Job job_on(size_t traced, const std::vector<GpuId>& gpus) {
  Job job{.parts = {"host", "compute", "communication", "gradient_communication"}};
  for (size_t rank = 0; rank < traced; ++rank)
    job.ranks.push_back({.gpu = gpus.at(rank), .program = static_cast<int>(rank)});
  return job;
}

class ReplayBuilder {
 public:
  ReplayBuilder(const std::vector<RankTrace>& traces, const std::vector<GpuId>& gpus)
      : traces_(traces), job_(job_on(traces.size(), gpus)) {
    for (const RankTrace& trace : traces) steps_.push_back(recorded_steps(trace));
    for (size_t rank = traces.size(); rank < gpus.size(); ++rank) job_.ranks.push_back({.gpu = gpus[rank]});
  }

  Job build(Warnings& warnings);

 private:
  int ranks() const { return static_cast<int>(job_.ranks.size()); }
  void keep_recorded_time(int traced, const TraceOp& op);
  void convert_calls(int traced);
  int add_tiled_slot(const TraceGroup& group);
  int add_exact_slot(int rank, const TraceGroup& group);
  void agree_on_calls(int group);

  const std::vector<RankTrace>& traces_;
  Job job_;
  std::vector<std::vector<Step>> steps_;  // By trace.
  std::map<TraceGroup, int> exact_groups_;
  std::vector<std::map<int, std::vector<Call*>>> calls_;  // By group, then by rank.
  int kept_calls_ = 0;
  Duration kept_time_;
};

int ReplayBuilder::add_tiled_slot(const TraceGroup& group) {
  const auto [size, stride] = tiling_of(traces_.front(), group, ranks());
  const int slot = static_cast<int>(job_.ranks.front().groups.size());
  if (1.0 * slot * ranks() > kMostMemberships) {
    refuse(traces_.front(), fmt::format("its groups times {} GPUs are above the limit of {:g}; use fewer GPUs", ranks(),
                                        kMostMemberships));
  }
  const int first = static_cast<int>(job_.groups.size());
  job_.groups.resize(first + ranks() / size);
  for (int rank = 0; rank < ranks(); ++rank) {
    const int index = first + rank / (size * stride) * stride + rank % stride;
    job_.groups[index].push_back(rank);
    job_.ranks[rank].groups.push_back(index);
  }
  return slot;
}

int ReplayBuilder::add_exact_slot(int rank, const TraceGroup& group) {
  const auto [entry, is_new] = exact_groups_.try_emplace(group, job_.groups.size());
  if (is_new) {
    job_.groups.push_back(members_of(group, ranks()));
    calls_.emplace_back();
    for (const int member : job_.groups.back()) {
      if (member >= ranks() || !calls_.back().try_emplace(member).second) {
        refuse(traces_[rank], fmt::format("group \"{}\" lists rank {} twice, or its trace is not among the {} given",
                                          group.name, member, ranks()));
      }
    }
  }
  if (!calls_[entry->second].contains(rank))
    refuse(traces_[rank], fmt::format("rank {} calls group \"{}\" but is no member of it", rank, group.name));
  job_.ranks[rank].groups.push_back(entry->second);
  return static_cast<int>(job_.ranks[rank].groups.size()) - 1;
}

void ReplayBuilder::keep_recorded_time(int traced, const TraceOp& op) {
  if (op.time == Duration()) {
    refuse(traces_[traced],
           "it has sends, receives, gathers or scatters that can be neither simulated nor given a recorded "
           "time; give every rank's trace, with each transfer's peer and size");
  }
  if (traced != 0) return;
  ++kept_calls_;
  kept_time_ += op.time;
}

void ReplayBuilder::convert_calls(int traced) {
  const RankTrace& trace = traces_[traced];
  const bool is_alone = traces_.size() == 1;
  std::vector<int> slots(trace.groups.size(), -1);
  for (size_t index = 0; index < trace.ops.size(); ++index) {
    const TraceOp& op = trace.ops[index];
    if (!op.call) continue;
    const TraceCall& call = *op.call;
    if (!call.op || !call.size || call.group < 0 || (call.op == Op::kSend && is_alone)) {
      keep_recorded_time(traced, op);
      continue;
    }
    const TraceGroup& group = trace.groups[call.group];
    int& slot = slots[call.group];
    if (slot < 0) slot = is_alone ? add_tiled_slot(group) : add_exact_slot(traced, group);
    // The whole buffer is the model's, and stays the same on more GPUs.
    const double everyone = trace.world > 0 ? trace.world : ranks();
    const double shards = group.ranks.empty() ? everyone : static_cast<double>(group.ranks.size());
    const double size = call.size->real() * (call.size_is_shard ? shards : 1);
    if (size > kLargestCall) refuse(trace, fmt::format("a call of {:g} bytes is above the limit of 16 TiB", size));
    auto& work = steps_[traced][index].work;
    Collective& collective = work.emplace<Collective>(Collective{slot, {*call.op, Bytes(1) * size}});
    if (!is_alone) calls_[job_.ranks[traced].groups[slot]][traced].push_back(&collective.call);
  }
}

// Ranks may bring different amounts to an all-to-all, which then lasts as long as the largest.
void ReplayBuilder::agree_on_calls(int group) {
  const auto& [first_rank, first_calls] = *calls_[group].begin();
  for (const auto& [rank, calls] : calls_[group]) {
    if (!std::ranges::equal(calls, first_calls, {}, &Call::op, &Call::op)) {
      refuse(traces_[rank],
             fmt::format("its {} calls on a group of {} ranks do not match the {} in {}; trace the same "
                         "steps on every rank, or give one rank's trace",
                         calls.size(), calls_[group].size(), first_calls.size(), traces_[first_rank].origin));
    }
    for (size_t call = 0; call < calls.size(); ++call)
      first_calls[call]->size = std::max(first_calls[call]->size, calls[call]->size);
  }
  for (const auto& [rank, calls] : calls_[group]) {
    for (size_t call = 0; call < calls.size(); ++call) calls[call]->size = first_calls[call]->size;
  }
}

Job ReplayBuilder::build(Warnings& warnings) {
  for (int traced = 0; traced < std::ssize(traces_); ++traced) convert_calls(traced);
  for (int group = 0; group < std::ssize(calls_); ++group) agree_on_calls(group);
  if (kept_calls_ > 0) {
    warnings.push_back({Warning::Code::kApproximated,
                        fmt::format("{} calls keep their recorded time ({} in all), whatever the network: gathers, "
                                    "scatters and other libraries' kernels are not modelled, "
                                    "and a send or receive needs its size, its peer and every rank's trace",
                                    kept_calls_, to_string(kept_time_))});
  }
  if (job_.groups.empty() && kept_calls_ == 0)
    warnings.push_back({Warning::Code::kNoEffect, "the trace has no collectives, so the network changes nothing"});
  for (std::vector<Step>& steps : steps_) job_.programs.emplace_back(std::exchange(steps, {}));
  return std::move(job_);
}

}  // namespace

Job recorded_replay(const std::vector<RankTrace>& traces, const std::vector<GpuId>& gpus) {
  Job job = job_on(traces.size(), gpus);
  for (const RankTrace& trace : traces) job.programs.emplace_back(recorded_steps(trace));
  return job;
}

Job simulated_replay(const std::vector<RankTrace>& traces, const std::vector<GpuId>& gpus, Warnings& warnings) {
  for (const RankTrace& trace : traces) require_sizes_and_groups(trace);
  const RankTrace& first = traces.front();
  if (first.world > 0 && first.world != std::ssize(gpus)) {
    if (std::ranges::any_of(first.ops, [](const TraceOp& op) { return op.call && op.call->op == Op::kSend; })) {
      refuse(first, fmt::format("it has sends or receives, as in a pipeline, and only data-parallel jobs can be "
                                "scaled; leave trace.gpus at {}",
                                first.world));
    }
    warnings.push_back({Warning::Code::kAssumed, fmt::format("scaled from {} to {} GPUs as a data-parallel job: each "
                                                             "GPU keeps its work, each call its whole buffer, and "
                                                             "the groups that spanned the job still do",
                                                             first.world, gpus.size())});
  }
  return ReplayBuilder(traces, gpus).build(warnings);
}

}  // namespace gradwire
