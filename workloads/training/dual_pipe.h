#pragma once

#include "workloads/training/schedule.h"

namespace gradwire {

// The layout's schedule is one of DeepSeek's two.
std::unique_ptr<const PipelineSchedule> dual_pipe_schedule(const Layout& layout);

}  // namespace gradwire
