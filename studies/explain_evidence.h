#pragma once

#include "studies/explain.h"

namespace gradwire {

// Rules out the causes that the tests of the network, or the profiler's traces, beside a job's files speak against.
void narrow_causes(const JobSources& sources, const Json& scenario, Explanation& explanation);

}  // namespace gradwire
