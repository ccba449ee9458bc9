#include "workloads/program.h"

#include <algorithm>
#include <utility>

#include "sim/error.h"

namespace gradwire {

// Notes what a step's work asks of the groups and the host.
struct Program::Encoder {
  using enum Operation::Kind;

  Program& program;

  Operation operator()(const Compute& compute) const { return {.amount = compute.time.count(), .kind = kCompute}; }

  Operation operator()(const Recorded& recorded) const {
    return {.amount = recorded.time.count(), .kind = recorded.is_compute ? kRecordedCompute : kRecorded};
  }

  Operation operator()(const HostCopy& copy) const {
    (copy.to_host ? program.bytes_to_host_ : program.bytes_from_host_) += copy.size.real();
    return {.amount = copy.size.count(), .kind = copy.to_host ? kToHost : kFromHost};
  }

  Operation operator()(const Collective& collective) const {
    if (collective.group_slot >= std::ssize(program.slots_)) program.slots_.resize(collective.group_slot + 1);
    SlotUse& slot = program.slots_[collective.group_slot];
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

Program::Program(const std::vector<Step>& steps) {
  reserve(steps.size());
  for (const Step& step : steps) {
    set_label(step.label, step.phase);
    add(step.work, step.stream, step.part, step.after);
  }
}

void Program::reserve(size_t steps) {
  operations_.reserve(steps);
  streams_.reserve(steps);
  script_.reserve(steps);
}

void Program::set_label(std::string label, Step::Phase phase) {
  if (labels_.empty() || labels_.back().text != label || labels_.back().phase != phase)
    labels_.push_back({static_cast<int>(size()), std::move(label), phase});
}

int Program::add(const Step::Work& work, int stream, int part, std::span<const int> after) {
  precondition(std::in_range<uint16_t>(part), "a job has at most 65,536 parts");
  Operation& operation = operations_.emplace_back(std::visit(Encoder{*this}, work));
  operation.part = part;
  operation.is_on_main_stream = stream == 0;
  streams_.push_back(stream);
  const auto* collective = std::get_if<Collective>(&work);
  script_.add(stream, collective != nullptr ? collective->group_slot : Script::kAlone, after);
  return static_cast<int>(size()) - 1;
}

void Program::scale_calls(int slot, double factor) {
  if (slot >= std::ssize(slots_)) return;
  for (Call& call : slots_[slot].calls) call.size = call.size * factor;
}

Step::Work Program::work_of(int step) const {
  using enum Operation::Kind;
  const auto [amount, call, part, kind, is_on_main_stream] = operations_[step];
  if (kind == kCompute) return Compute{Duration(amount)};
  if (kind == kToHost || kind == kFromHost) return HostCopy{Bytes(amount), kind == kToHost};
  if (kind == kRecordedCompute || kind == kRecorded) return Recorded{Duration(amount), kind == kRecordedCompute};
  const int slot = script_.barrier_slot(step);
  return Collective{slot, slots_[slot].calls[call], static_cast<int>(amount), kind == kCollective};
}

std::vector<Step> Program::steps() const {
  std::vector<std::vector<int>> predecessors = script_.predecessors();
  std::vector<Step> steps;
  steps.reserve(size());
  for (int index = 0; index < std::ssize(operations_); ++index) {
    Step& step = steps.emplace_back(
        Step{work_of(index), streams_[index], operations_[index].part, std::move(predecessors[index])});
    const auto next_label = std::ranges::upper_bound(labels_, index, {}, &Label::first_step);
    if (next_label == labels_.begin()) continue;
    step.label = next_label[-1].text;
    step.phase = next_label[-1].phase;
  }
  return steps;
}

}  // namespace gradwire
