#include "workloads/training/program_builder.h"

#include <utility>

namespace gradwire {

void ProgramBuilder::add_to_main(const Step::Work& work, TimeCategory category) {
  const auto awaited = std::span(position_).subspan(std::exchange(has_main_step_, true) ? 1 : 0);
  position_ = {add(work, TrainingStream::kMain, category, awaited)};
}

int ProgramBuilder::add(const Step::Work& work, TrainingStream stream, TimeCategory category,
                        std::span<const int> after) {
  return program_.add(work, static_cast<int>(stream), static_cast<int>(category), after);
}

int ProgramBuilder::add_host_copy(const HostCopy& copy, std::span<const int> after) {
  const TrainingStream stream = copy.to_host ? TrainingStream::kToHost : TrainingStream::kFromHost;
  return add(copy, stream, TimeCategory::kOffload, after);
}

}  // namespace gradwire
