#include "studies/measurements/prediction.h"

#include <nlohmann/json.hpp>

#include "io/cluster_reader.h"
#include "io/scenario_reader.h"
#include "scenario/simulate.h"

namespace gradwire {
namespace {

std::set<std::string> names_read(const Constants& constants) {
  std::set<std::string> names;
  for (const auto& [name, constant] : constants.table()) {
    if (constant.was_read) names.emplace(name);
  }
  return names;
}

struct KernelTimer {
  const KernelModel& model;

  Duration operator()(const Gemm& gemm) const { return model.gemm(gemm); }
  Duration operator()(const Case::MemoryBound& kernel) const { return model.memory_bound(kernel.moved_bytes); }
  Duration operator()(const Case::GroupedGemm& gemm) const { return model.grouped_gemm(gemm.shape); }
  Duration operator()(const Case::CastGemm& gemm) const {
    // The 16-bit input is read once to find its scale, and again to cast it.
    const double bytes = 1.0 * gemm.shape.m * gemm.shape.k * (2 + 2 + bytes_per_element(gemm.shape.format));
    return model.memory_bound(bytes) + model.gemm(gemm.shape);
  }
  Duration operator()(const Case::Attention& attention) const {
    return attention.is_backward ? model.attention_backward(attention.shape, attention.kernel)
                                 : model.attention_forward(attention.shape, attention.kernel);
  }
};

Prediction predict_kernels(const Case& measured) {
  Fields fields(*measured.scenario, "");
  const ClusterDescription cluster = read_cluster(fields, 0);
  const KernelModel model(cluster.spec.groups.front().node.gpu, cluster.constants, measured.load);
  Prediction prediction;
  for (const Case::Kernel& kernel : measured.kernels)
    prediction.times.push_back(in_seconds(std::visit(KernelTimer{model}, kernel)));
  prediction.constants = names_read(cluster.constants);
  return prediction;
}

}  // namespace

Case with_constants(Case measured, const ConstantValues& constants) {
  if (constants.empty()) return measured;
  Json written = *measured.scenario;
  written["cluster"] = cluster_object(written["cluster"]);
  merge_into(written["cluster"], {{"constants", constants}});
  measured.scenario = std::make_shared<Json>(std::move(written));
  return measured;
}

std::vector<Case> with_constants(std::vector<Case> cases, const ConstantValues& constants) {
  for (Case& one : cases) one = with_constants(std::move(one), constants);
  return cases;
}

Scenario scenario_of(const Case& measured) {
  precondition(measured.kernels.empty(), "a case that is simulated is of a collective or a training step");
  Json written = *measured.scenario;
  if (measured.is_collective())
    written["collective"]["sizes"] = std::vector<int64_t>(measured.sizes.begin(), measured.sizes.end());
  return read_scenario(written);
}

Prediction predict(const Scenario& scenario, Memo* memo) {
  const Result result = simulate(scenario, {.network_cost = false, .memo = memo});
  Prediction prediction{.constants = names_read(result.scenario.cluster.constants)};
  if (result.has<TrainingResult>()) {
    const TrainingResult& training = result.training();
    prediction.times = {training.step_s};
    prediction.fits = training.memory.fits();
    prediction.peak_memory_bytes = static_cast<double>(checked_round(training.memory.total()));
    prediction.ranges = {training.step_range_s};
    prediction.regime = training.profile.regime;
    prediction.profile = training.profile;
    prediction.features = training.features;
    return prediction;
  }
  const std::vector<NodeGroup>& groups = scenario.cluster.spec.groups;
  prediction.nodes = groups.size() == 1 ? groups.front().count : result.collective().nodes;
  prediction.regime = result.collective().largest().regime;
  for (const CollectivePoint& point : result.collective().points) {
    // Measured times come in microseconds too, so equal times stay exactly equal.
    prediction.times.push_back(in_microseconds(point.time) * 1e-6);
    prediction.ranges.push_back({point.time_range_us.low * 1e-6, point.time_range_us.high * 1e-6});
    prediction.methods.push_back(point.choice.method);
    prediction.error_bands.push_back(point.error_band);
  }
  return prediction;
}

Prediction predict(const Case& measured, Memo* memo) {
  return measured.kernels.empty() ? predict(scenario_of(measured), memo) : predict_kernels(measured);
}

std::vector<Prediction> predict_all(const std::vector<Case>& cases, const Workers& workers) {
  std::vector<Prediction> predictions(cases.size());
  parallel_for(
      cases.size(),
      [&](size_t i) {
        try {
          predictions[i] = predict(cases[i], workers.memo);
        } catch (const std::exception& error) {
          predictions[i].failure = error.what();
        }
      },
      workers);
  return predictions;
}

std::set<std::string> constants_read_by(const std::vector<Prediction>& predictions) {
  std::set<std::string> names;
  for (const Prediction& prediction : predictions)
    names.insert(prediction.constants.begin(), prediction.constants.end());
  return names;
}

}  // namespace gradwire
