#pragma once

#include <array>
#include <string>
#include <vector>

#include "workloads/job.h"
#include "workloads/training/groups.h"

namespace gradwire {

// What a step's time is spent on: the values of Step::part.
enum class TimeCategory { kCompute, kHost, kTensor, kContext, kExpert, kPipeline, kData, kOffload, kOptimizer };
inline constexpr std::array kTimeCategoryNames{
    "compute",           "host",          "tensor_parallel", "context_parallel", "expert_parallel",
    "pipeline_parallel", "data_parallel", "offload",         "optimizer"};

// The values of Step::stream. Each of the pipeline's ports has one, from kFirstPort on.
enum class TrainingStream {
  kMain,
  kOverlap,
  kExperts,
  kExpertKernels,
  kHost,
  kShards,
  kReplicas,
  kToHost,
  kFromHost,
  kFirstPort
};

constexpr TrainingStream stream_of(PipelinePort port, int direction) {
  return static_cast<TrainingStream>(static_cast<int>(TrainingStream::kFirstPort) + port_index(port, direction));
}

// Indexes into Program::steps.
using StepIds = std::vector<int>;

// Writes a program as a framework issues work: in order on the main stream, which can wait for steps on other streams.
class ProgramBuilder {
 public:
  explicit ProgramBuilder(size_t expected_steps) { program_.reserve(expected_steps); }

  // For the steps that follow.
  void set_label(std::string label, Step::Phase phase) { program_.set_label(std::move(label), phase); }

  void add_to_main(const Step::Work& work, TimeCategory category);
  int add(const Step::Work& work, TrainingStream stream, TimeCategory category, std::span<const int> after);
  int add_host_copy(const HostCopy& copy, std::span<const int> after);

  // The next step of the main stream waits for these.
  void wait_for(int step) { position_.push_back(step); }
  void wait_for(const StepIds& steps) { position_.insert(position_.end(), steps.begin(), steps.end()); }
  // What must end for the main stream to get past this point, like a CUDA event recorded on it.
  const StepIds& main_position() const { return position_; }

  Program finish() { return std::move(program_); }

 private:
  Program program_;
  StepIds position_;  // The last step of the main stream, if any, and then those that the next one waits for.
  bool has_main_step_ = false;
};

}  // namespace gradwire
