#pragma once

#include "workloads/training/run.h"

namespace gradwire {

// The mean of the largest of `count` standard normal draws, within 0.03 of the truth.
double expected_largest_draw(int count);

// Of the slowest healthy GPU to be expected in a pipeline stage, which all wait for.
double expected_slowdown(const TrainingRun& run, int stage, const Constants& constants);

// How long after the average rank the last of so many issues a call.
Duration wait_for_latest_rank(const Software& software, int ranks);

}  // namespace gradwire
