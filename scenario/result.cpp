#include "scenario/result.h"

#include <fmt/core.h>

namespace gradwire {

const Timeline* Result::timeline() const {
  if (has<TrainingResult>() && training().timeline) return &*training().timeline;
  return has<TraceResult>() && trace().timeline ? &*trace().timeline : nullptr;
}

std::vector<std::pair<const char*, double>> parts_of(const Memory& memory) {
  return {{"weights", memory.weights},
          {"gradients", memory.gradients},
          {"optimizer", memory.optimizer},
          {"activations", memory.activations},
          {"buffers", memory.buffers}};
}

UnitFigures unit_figures(const TrainingWorkload& workload, const TrainingResult& training) {
  const int gpus = workload.run.gpus;
  UnitFigures units{.tokens_per_s_per_gpu = training.tokens_per_s / gpus};
  if (training.totals.days) units.gpu_hours = *training.totals.days * 24 * gpus;
  if (!training.prices) return units;
  const double hourly = training.prices->chosen.dollars;
  units.usd_per_gpu_hour = hourly / gpus;
  units.usd_per_billion_tokens = hourly / 3600 * 1e9 / (training.tokens_per_s * workload.terms.goodput());
  return units;
}

bool is_transfer(TimeShare::Cause cause) {
  return cause >= TimeShare::Cause::kTensorParallel && cause <= TimeShare::Cause::kOffload;
}

std::string describe_bottleneck(const TrainingResult& training, const Cluster& cluster) {
  using enum TimeShare::Cause;
  switch (training.bottleneck) {
    case kCompute:
    case kOptimizer: return "GPU kernels";
    case kHost: return "the host's CPU, launching kernels";
    case kPipelineBubble: return "the pipeline's bubble";
    case kOverlapSlowdown: return "SMs that overlapping collectives hold";
    case kWaiting:
    case kStragglers: return "waiting for slower ranks";
    default:
      return fmt::format("{} transfers; the busiest link is {}", name_of(training.bottleneck),
                         describe(training.busiest_link, cluster));
  }
}

}  // namespace gradwire
