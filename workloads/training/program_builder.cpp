#include "workloads/training/program_builder.h"

#include <utility>

namespace gradwire {

void ProgramBuilder::set_label(std::string label, Step::Phase phase) {
  label_ = std::move(label);
  phase_ = phase;
}

void ProgramBuilder::add_to_main(const StepWork& work, TimeCategory category) {
  last_on_main_ = add(work, TrainingStream::kMain, category, std::exchange(awaited_, {}));
}

int ProgramBuilder::add(const StepWork& work, TrainingStream stream, TimeCategory category, StepIds after) {
  program_.steps.push_back(
      {work, static_cast<int>(stream), static_cast<int>(category), std::move(after), label_, phase_});
  return static_cast<int>(program_.steps.size()) - 1;
}

int ProgramBuilder::add_host_copy(const HostCopy& copy, StepIds after) {
  const TrainingStream stream = copy.to_host ? TrainingStream::kToHost : TrainingStream::kFromHost;
  return add(copy, stream, TimeCategory::kOffload, std::move(after));
}

StepIds ProgramBuilder::main_position() const {
  StepIds steps = awaited_;
  if (last_on_main_) steps.push_back(*last_on_main_);
  return steps;
}

}  // namespace gradwire
