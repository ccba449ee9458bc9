#include "workloads/program_index.h"

#include <algorithm>
#include <utility>

#include "sim/error.h"

namespace gradwire {
namespace {

// Notes what a step's work asks of the groups and the host.
struct WorkIndexer {
  using enum Operation::Kind;

  ProgramIndex& index;

  Operation operator()(const Compute& compute) const { return {.amount = compute.time.count(), .kind = kCompute}; }
  Operation operator()(const Recorded& recorded) const {
    return {.amount = recorded.time.count(), .kind = recorded.is_compute ? kRecordedCompute : kRecorded};
  }
  Operation operator()(const HostCopy& copy) const {
    (copy.to_host ? index.bytes_to_host : index.bytes_from_host) += copy.size.real();
    return {.amount = copy.size.count(), .kind = copy.to_host ? kToHost : kFromHost};
  }
  Operation operator()(const Collective& collective) const {
    if (collective.group_slot >= std::ssize(index.slots)) index.slots.resize(collective.group_slot + 1);
    SlotUse& slot = index.slots[collective.group_slot];
    const size_t call = std::ranges::find(slot.calls, collective.call) - slot.calls.begin();
    if (call == slot.calls.size()) {
      slot.calls.push_back(collective.call);
      slot.counts.push_back(0);
    }
    slot.counts[call] += collective.repeats;
    return {.amount = collective.repeats,
            .call = static_cast<int>(call),
            .kind = collective.holds_sms ? kCollective : kCollectiveOffSms};
  }
};

}  // namespace

std::vector<ProgramIndex> index_of(const std::vector<Program>& programs) {
  std::vector<ProgramIndex> indexes;
  indexes.reserve(programs.size());
  for (const Program& program : programs) {
    ProgramIndex& index = indexes.emplace_back();
    index.operations.reserve(program.steps.size());
    index.script.reserve(program.steps.size());
    for (const Step& step : program.steps) {
      precondition(std::in_range<uint16_t>(step.part), "a job has at most 65,536 parts");
      Operation& operation = index.operations.emplace_back(std::visit(WorkIndexer{index}, step.work));
      operation.part = step.part;
      operation.is_on_main_stream = step.stream == 0;
      const auto* collective = std::get_if<Collective>(&step.work);
      index.script.add(step.stream, collective != nullptr ? collective->group_slot : Script::kAlone, step.after);
    }
  }
  return indexes;
}

}  // namespace gradwire
