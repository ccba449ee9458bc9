#include "scenario/intervals.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "models/gpu/kernels.h"
#include "models/transport/transports.h"

namespace gradwire {
namespace {

// The power to which an interval's factors are raised for what nobody has measured. It is a judgement.
constexpr double kWidening = 1.5;
// Left-out errors are about this many times larger in the rest of a step than in kernels that run undisturbed.
constexpr double kErrorBeyondKernels = 4;
constexpr double kNetworkBoundShare = 0.15;
constexpr int kFewestNetworkBoundShards = 128;

bool is_tcp(Transport transport) {
  return is_kernel_tcp(transport) || transport == Transport::kTcpx || transport == Transport::kTcpxo;
}

bool leaves_island(const std::vector<GpuId>& gpus, const Cluster& cluster) {
  return std::ranges::any_of(gpus,
                             [&](GpuId gpu) { return cluster.island_of(gpu) != cluster.island_of(gpus.front()); });
}

Regime regime_of(const std::vector<GpuId>& gpus, nccl::Algorithm algorithm, const Cluster& cluster) {
  if (!leaves_island(gpus, cluster)) {
    const Interconnect inside = cluster.node(cluster.node_of(gpus.front())).spec().interconnect;
    return inside == Interconnect::kPcie || inside == Interconnect::kNvlinkPairs ? Regime::kPcie : Regime::kNvlink;
  }
  const bool may_aggregate = cluster.spec().aggregation != Aggregation::kNone && algorithm != nccl::Algorithm::kRing &&
                             algorithm != nccl::Algorithm::kTree && algorithm != nccl::Algorithm::kP2p;
  if (may_aggregate) return Regime::kAggregation;
  return is_tcp(cluster.spec().transport) ? Regime::kTcp : Regime::kRdma;
}

Regime regime_of(const TrainingWorkload& training, const TrainingResult& result, bool is_over_tcp) {
  const TrainingRun& run = training.run;
  double exposed = 0;
  for (const TimeShare& share : result.breakdown) {
    if (is_transfer(share.cause) && share.cause != TimeShare::Cause::kOffload) exposed += in_seconds(share.time);
  }
  if (is_over_tcp || (run.shards_parameters() && run.shards() >= kFewestNetworkBoundShards))
    return Regime::kNetworkBound;
  // Experts' all-to-alls are exposed in most of their runs, so they are judged as experts.
  if (expert_count(run.model) > 0) return Regime::kExperts;
  if (exposed > kNetworkBoundShare * result.step_s) return Regime::kNetworkBound;
  return training.framework == Framework::kTransformers ? Regime::kEager : Regime::kDense;
}

// Of the step, the share that transfers take or slow down, or for which the GPU waits for its host.
double share_beyond_kernels(const TrainingResult& result) {
  using enum TimeShare::Cause;
  Duration time;
  for (const TimeShare& share : result.breakdown) {
    if (is_transfer(share.cause) || share.cause == kOverlapSlowdown || share.cause == kHost) time += share.time;
  }
  return in_seconds(time) / result.step_s;
}

// What a run has that the model could be wrong about, in words that follow "no validated run has".
std::vector<std::string> features_of(const TrainingRun& run, const Placement& placement, const Cluster& cluster) {
  const ClusterSpec& spec = cluster.spec();
  const bool uses_fabric = leaves_island(placement.gpus, cluster);
  std::vector<std::string> features;
  const auto note = [&](bool applies, std::string feature) {
    if (applies) features.push_back(std::move(feature));
  };
  note(std::ranges::any_of(placement.stages, [](const Stage& stage) { return stage.gpu->is_card; }), "PCIe cards");
  note(placement.is_balanced, "mixed GPUs");
  note(uses_fabric && !is_verbs(spec.transport), fmt::format("the transport {}", name_of(spec.transport)));
  note(uses_fabric && spec.fabric.is_contended(), "ECMP or oversubscription");
  note(uses_fabric && spec.fabric.routing == Routing::kSpray, "spraying");
  note(run.sites() > 1, "several sites");
  note(uses_fabric && spec.aggregation != Aggregation::kNone, "in-network aggregation");
  note(!spec.faults.empty(), "faults");
  note(!is_transformer(run.model) && !has_batch_norm(run.model), "this kind of model");
  note(run.precision == Precision::kMxfp8, "MXFP8");
  note(run.precision == Precision::kNvfp4, "NVFP4");
  note(run.offload.any(), "offload");
  for (const auto& kind : unmeasured_layer_kinds(run.model)) features.emplace_back(kind);
  note(run.layout.schedule == Schedule::kZeroBubble, "the zero-bubble schedule");
  note(run.layout.schedule > Schedule::kZeroBubble, "a DualPipe schedule");
  return features;
}

std::vector<std::string> extrapolations(const TrainingResult& result, const Placement& placement,
                                        const Context& context) {
  const ValidatedErrors& errors = *context.scenario.errors;
  std::vector<std::string> reasons;
  if (result.profile.gpus > errors.most_timed_gpus) reasons.emplace_back("so many GPUs");
  const auto is_unmeasured = [&](const Stage& stage) { return !has_measured_kernels(*stage.gpu, context.constants()); };
  if (std::ranges::any_of(placement.stages, is_unmeasured)) reasons.emplace_back("kernel timings of this GPU");
  std::ranges::copy_if(result.features, std::back_inserter(reasons),
                       [&](const std::string& feature) { return !errors.timed_features.contains(feature); });
  return reasons;
}

// Another GPU or regime counts as much as twenty times the size. The weights are a judgement.
double distance_between(const RunProfile& one, const RunProfile& other) {
  const auto apart = [](double a, double b) { return std::abs(std::log(a / b)); };
  const auto differs = [](const auto& a, const auto& b) { return a == b ? 0.0 : 1.0; };
  return 3 * differs(one.gpu, other.gpu) + 3 * differs(one.regime, other.regime) +
         differs(one.framework, other.framework) + differs(one.is_fully_sharded, other.is_fully_sharded) +
         apart(one.parameters, other.parameters) + apart(1 + one.experts, 1 + other.experts) +
         (apart(one.gpus, other.gpus) + apart(one.micro_batch_tokens, other.micro_batch_tokens) +
          apart(one.tp, other.tp) + apart(one.pp, other.pp)) /
             2;
}

// The context's workload alone, as it would run if the alternative were true.
Result simulate_under(const AlternativeConstants& alternative, Workload workload, const Context& context) {
  Scenario scenario = context.scenario.editable();
  scenario.nodes = context.nodes;
  scenario.workload = std::move(workload);
  scenario.network.engine = EngineKind::kFlow;
  scenario.cluster.alternatives.clear();
  Constants& constants = scenario.cluster.constants;
  for (const auto& [name, value] : alternative.values) {
    const Constant& own = constants.at(name);
    // A run took its launch time from one of these when it was read.
    if (scenario.has<TrainingWorkload>() && name.starts_with("software.") && name.ends_with("launch_time") &&
        own.was_read && own.value > 0) {
      Duration& launch_time = scenario.training().run.software.launch_time;
      launch_time = launch_time * (value / own.value);
    }
    constants.set(name, value);
  }
  return simulate(scenario, {.network_cost = false});
}

Range spanning(const Range& range, double value, const Range& factors) {
  return {std::min(range.low, value * factors.low), std::max(range.high, value * factors.high)};
}

void span_alternatives(const TrainingWorkload& training, const Range& factors, const Context& context,
                       TrainingResult& result) {
  constexpr double kNotableDifference = 0.03;
  std::vector<std::string> differing;
  for (const AlternativeConstants& alternative : context.scenario.cluster.alternatives) {
    const double step_s = simulate_under(alternative, training, context).training().step_s;
    result.step_range_s = spanning(result.step_range_s, step_s, factors);
    if (std::abs(step_s / result.step_s - 1) > kNotableDifference)
      differing.push_back(fmt::format("{} gives {:.3g} s", alternative.name, step_s));
  }
  if (differing.empty()) return;
  context.warnings.push_back(
      {Warning::Code::kWidenedInterval,
       fmt::format("the interval spans other explanations that the calibration could not rule out: {}",
                   fmt::join(differing, "; "))});
}

}  // namespace

size_t band_of(double bytes) {
  return std::ranges::count_if(kSizeBands, [&](const SizeBand& band) { return band.below <= bytes; });
}

void add_interval(const std::vector<GpuId>& gpus, const Context& context, CollectivePoint& point) {
  point.regime = regime_of(gpus, point.choice.method.algorithm, context.cluster);
  const size_t band = band_of(point.size.real());
  point.error_band = band == kLargeBand && point.bottleneck.kind == Bottleneck::Kind::kLink ? kLinkBoundBand : band;
  const Range& factors = context.scenario.errors->factors.at(point.regime).at(point.error_band);
  point.time_range_us = {in_microseconds(point.time) * factors.low, in_microseconds(point.time) * factors.high};
  if (!context.scenario.has<CollectiveWorkload>()) return;
  for (const AlternativeConstants& alternative : context.scenario.cluster.alternatives) {
    CollectiveWorkload one_size = context.scenario.collective();
    one_size.sizes = {point.size};
    const Duration time = simulate_under(alternative, one_size, context).collective().points.front().time;
    point.time_range_us = spanning(point.time_range_us, in_microseconds(time), factors);
  }
}

void add_interval(const TrainingWorkload& training, const Placement& placement, const Context& context,
                  TrainingResult& result) {
  const TrainingRun& run = training.run;
  const Cluster& cluster = context.cluster;
  const ValidatedErrors& errors = *context.scenario.errors;
  result.features = features_of(run, placement, cluster);
  result.profile = {
      .regime = regime_of(training, result, is_tcp(cluster.spec().transport) && leaves_island(placement.gpus, cluster)),
      .gpu = cluster.gpu(placement.gpus.front()).name,
      .framework = training.framework,
      .gpus = static_cast<double>(run.gpus),
      .parameters = parameter_count(run.model),
      .micro_batch_tokens = static_cast<double>(run.layout.micro_batch * run.seq_len),
      .tp = static_cast<double>(run.layout.tp),
      .pp = static_cast<double>(run.layout.pp),
      .experts = static_cast<double>(expert_count(run.model)),
      .is_fully_sharded = run.shards_parameters(),
      .uncertainty = std::lerp(1.0, kErrorBeyondKernels, share_beyond_kernels(result))};
  const auto nearest = std::ranges::min_element(
      errors.steps, {}, [&](const MeasuredStep& step) { return distance_between(step.profile, result.profile); });
  if (nearest != errors.steps.end()) result.nearest = *nearest;

  if (const std::vector<std::string> reasons = extrapolations(result, placement, context); !reasons.empty()) {
    context.warnings.push_back({Warning::Code::kWidenedInterval,
                                fmt::format("the 80% interval is widened by judgement, as no validated run has: {}",
                                            fmt::join(reasons, "; "))});
    result.profile.uncertainty *= kWidening;
  }
  const Range& usual = errors.factors.at(result.profile.regime).front();
  const double power = result.profile.uncertainty;
  const Range factors{std::pow(usual.low, power), std::pow(usual.high, power)};
  result.step_range_s = {result.step_s * factors.low, result.step_s * factors.high};
  span_alternatives(training, factors, context, result);
}

Range network_factors(const Scenario& scenario) {
  const ClusterSpec& spec = scenario.cluster.spec;
  const Regime plain = is_tcp(spec.transport) ? Regime::kTcp : Regime::kRdma;
  const Range own = scenario.errors->factors.at(plain).at(kLargeBand);
  if (spec.aggregation == Aggregation::kNone) return own;
  // The switch serves only some of a job's collectives.
  const Range summed = scenario.errors->factors.at(Regime::kAggregation).at(kLargeBand);
  return {std::min(own.low, summed.low), std::max(own.high, summed.high)};
}

Warnings single_source_caveats(const Constants& constants, const ValidatedErrors& errors) {
  std::vector<std::string_view> names;
  for (const auto& [name, support] : errors.support) {
    const Constant* found = constants.find(name);
    // A value that the user has set rests on something else.
    if (support.sources == 1 && found != nullptr && found->was_read && found->value == support.value)
      names.push_back(name);
  }
  if (names.empty()) return {};
  return {{Warning::Code::kUnvalidated,
           fmt::format("one source's measurements alone determine {}", fmt::join(names, ", "))}};
}

}  // namespace gradwire
