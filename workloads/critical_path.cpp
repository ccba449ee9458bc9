#include "workloads/critical_path.h"

#include <algorithm>
#include <map>

namespace gradwire {
namespace {

class FinishedRun {
 public:
  FinishedRun(const TaskGraph& graph, std::span<const Program* const> programs) : graph_(graph), programs_(programs) {}

  void break_down(TaskId last, CriticalPath& result) const;

 private:
  int step_count(int actor) const { return static_cast<int>(programs_[actor]->size()); }
  const Operation& step_of(TaskId id) const { return programs_[id.actor]->operations()[id.task]; }
  Duration start_of(TaskId id) const { return end_of(graph_.released_by(id)); }
  Duration end_of(TaskId id) const { return graph_.end_of(id); }
  Duration length_of(TaskId id) const { return end_of(id) - start_of(id); }

  std::vector<TaskId> main_kernels(int actor) const;
  void add_time(TaskId id, const std::vector<TaskId>& kernels, std::vector<Duration>& parts) const;

  const TaskGraph& graph_;
  std::span<const Program* const> programs_;
};

std::vector<TaskId> FinishedRun::main_kernels(int actor) const {
  std::vector<TaskId> kernels;
  for (TaskId id{actor, 0}; id.task < step_count(actor); ++id.task) {
    if (step_of(id).is_on_main_stream && step_of(id).kind == Operation::Kind::kCompute) kernels.push_back(id);
  }
  return kernels;
}

// While a step of another stream runs beside its rank's kernels, the time is theirs.
void FinishedRun::add_time(TaskId id, const std::vector<TaskId>& kernels, std::vector<Duration>& parts) const {
  const Duration start = start_of(id);
  Duration exposed = length_of(id);
  if (!step_of(id).is_on_main_stream) {
    auto kernel = std::ranges::upper_bound(kernels, start, {}, [&](TaskId one) { return end_of(one); });
    for (; kernel != kernels.end() && start_of(*kernel) < end_of(id); ++kernel) {
      const Duration shared = std::min(end_of(id), end_of(*kernel)) - std::max(start, start_of(*kernel));
      parts.at(step_of(*kernel).part) += shared;
      exposed -= shared;
    }
  }
  parts.at(step_of(id).part) += exposed;
}

void FinishedRun::break_down(TaskId last, CriticalPath& result) const {
  std::map<int, std::vector<TaskId>> kernels_on_path;  // By actor.
  for (TaskId id = last; id.actor >= 0; id = graph_.released_by(id)) {
    const auto [kernels, is_new] = kernels_on_path.try_emplace(id.actor);
    if (is_new) kernels->second = main_kernels(id.actor);
    add_time(id, kernels->second, result.parts);
  }
  if (kernels_on_path.empty()) return;
  const auto compute_of = [&](const auto& entry) {
    Duration sum;
    for (const TaskId id : entry.second) sum += length_of(id);
    return sum;
  };
  const auto& [actor, kernels] = *std::ranges::max_element(kernels_on_path, {}, compute_of);
  std::vector<Duration> busiest(result.parts.size());
  for (TaskId id{actor, 0}; id.task < step_count(actor); ++id.task) busiest.at(step_of(id).part) += length_of(id);
  // Other ranks' kernels on the path are a bubble, and so are the transfers that go with that many kernels. What a
  // transfer takes beyond that is its own doing, as on a slow link, and stays under its own name.
  std::vector<bool> is_kernel_part(busiest.size());
  for (const TaskId id : kernels) is_kernel_part.at(step_of(id).part) = true;
  Duration own;
  Duration on_path;
  for (size_t part = 0; part < busiest.size(); ++part) {
    if (!is_kernel_part[part]) continue;
    own += busiest[part];
    on_path += result.parts[part];
  }
  for (size_t part = 0; part < busiest.size(); ++part) {
    Duration excess = std::max(Duration(), result.parts[part] - busiest[part]);
    if (own > Duration() && !is_kernel_part[part])
      excess = std::min(excess, busiest[part] * std::max(0.0, on_path / own - 1));
    result.parts[part] -= excess;
    result.waiting += excess;
  }
}

}  // namespace

CriticalPath critical_path(const TaskGraph& graph, std::span<const Program* const> programs, TaskId last,
                           size_t parts) {
  CriticalPath path{.parts = std::vector<Duration>(parts)};
  FinishedRun(graph, programs).break_down(last, path);
  return path;
}

}  // namespace gradwire
