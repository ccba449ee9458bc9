#include "models/gpu/kernels.h"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "io/catalog.h"
#include "io/cluster_reader.h"
#include "sim/hash.h"
#include "studies/fitting/least_squares.h"
#include "workloads/training/layers/cost.h"

namespace gradwire {
namespace {

Gpu gpu_called(const std::string& name) { return cluster_spec_of({{"node", {{"gpu", name}}}}).groups.front().node.gpu; }

Json h100_timings() { return read_json_file("validate/measurements/h100-kernels.json"); }

struct TimedGemm {
  Gemm shape;
  double seconds;
};

// Two halves. A layer's three GEMMs have the same lengths in another order, so they stay together in all formats.
std::array<std::vector<TimedGemm>, 2> timed_gemms() {
  std::array<std::vector<TimedGemm>, 2> halves;
  const Json timings = h100_timings();
  for (const Json& row : timings["gemm"]) {
    const auto format = Fields(row, "").choice<MathFormat>("dtype", {"fp32", "tf32", "fp16", "bf16", "fp8"});
    const Gemm shape{row["m"], row["n"], row["k"], row["batch"], format, row["pass"] == "wgrad"};
    halves.at(hash_of(shape.m * shape.n * shape.k) % 2).push_back({shape, row["time_us"].get<double>() / 1e6});
  }
  return halves;
}

std::vector<double> gemm_seconds(const Gpu& gpu, const Constants& constants, const std::vector<TimedGemm>& gemms) {
  std::vector<double> times;
  times.reserve(gemms.size());
  for (const TimedGemm& gemm : gemms) times.push_back(in_seconds(KernelModel(gpu, constants).gemm(gemm.shape)));
  return times;
}

double mean_gemm_error(const Gpu& gpu, const Constants& constants, const std::vector<TimedGemm>& gemms) {
  const std::vector<double> times = gemm_seconds(gpu, constants, gemms);
  double sum = 0;
  for (size_t i = 0; i < gemms.size(); ++i) sum += std::abs(times[i] / gemms[i].seconds - 1);
  return sum / gemms.size();
}

// It starts from the middle of each range, so it owes nothing to the values that are shipped.
Constants fitted_to(const Gpu& gpu, const std::vector<TimedGemm>& gemms) {
  const Names names{"gpu.hopper.gemm_efficiency", "gpu.hopper.fp32_efficiency", "gpu.tf32_efficiency",
                    "gpu.fp8_efficiency",         "gpu.hopper.tile_ramp",       "gpu.hopper.small_tile_cost",
                    "gpu.idle_sm_cost",           "gpu.misaligned_slowdown",    "gpu.kernel_latency"};
  const auto with_values = [&](const std::vector<double>& values) {
    Constants constants = default_constants();
    for (size_t i = 0; i < names.size(); ++i) constants.set(names[i], values[i]);
    return constants;
  };
  std::vector<Unknown> unknowns;
  ResidualBlock block{
      .predict = [&](const std::vector<double>& values) { return gemm_seconds(gpu, with_values(values), gemms); }};
  for (const std::string& name : names) {
    const Constant& constant = default_constants().at(name);
    block.unknowns.push_back(unknowns.size());
    unknowns.push_back({(constant.low + constant.high) / 2, constant.low, constant.high});
  }
  for (const TimedGemm& gemm : gemms) block.observations.push_back({gemm.seconds, 0.03, 1});
  RobustFit fit(unknowns, {block});
  for (int round = 0; round < 5; ++round) {
    fit.linearise();
    fit.improve(5);
  }
  return with_values(fit.values());
}

TEST(Kernels, AFitToHalfOfAnH100sGemmsPredictsTheOtherHalf) {
  const Gpu gpu = gpu_called("h100-sxm");
  const std::array halves = timed_gemms();
  for (const int seen : {0, 1}) {
    const std::vector<TimedGemm>& left_out = halves.at(1 - seen);
    const double error = mean_gemm_error(gpu, fitted_to(gpu, halves.at(seen)), left_out);
    const double shipped = mean_gemm_error(gpu, default_constants(), left_out);
    fmt::print("{} GEMMs: {:.1f}% when left out of the fit, {:.1f}% with the shipped constants\n", left_out.size(),
               100 * error, 100 * shipped);
    EXPECT_LT(error, 0.07);
    EXPECT_LT(shipped, 0.07);
  }
}

TEST(Kernels, MemoryBoundKernelsMatchAnH100BeyondItsCache) {
  const Gpu gpu = gpu_called("h100-sxm");
  const Constants& constants = default_constants();
  const Json timings = h100_timings();
  int checked = 0;
  for (const Json& row : timings["memory"]) {
    if (row["moved_bytes"] < 128 << 20) continue;
    const double predicted = in_microseconds(KernelModel(gpu, constants).memory_bound(row["moved_bytes"]));
    EXPECT_NEAR(predicted / row["time_us"].get<double>(), 1, 0.07) << row;
    ++checked;
  }
  EXPECT_GE(checked, 10);
}

TEST(Kernels, NothingBeatsThePeakOrTheMemory) {
  const Constants& constants = default_constants();
  for (const std::string& name : names_in(gpu_presets())) {
    const Gpu gpu = gpu_called(name);
    for (const int64_t rows : {1, 127, 4096, 1 << 20}) {
      const double time = in_seconds(KernelModel(gpu, constants).gemm({rows, 8192, 8192, 1, MathFormat::kFp16}));
      EXPECT_GT(time, 2.0 * rows * 8192 * 8192 / gpu.peak(MathFormat::kFp16).count()) << name;
      EXPECT_GT(time, 2.0 * 8192 * 8192 / gpu.memory_rate.count()) << name;
    }
  }
}

TEST(Kernels, OneTileBeyondAFullWaveCostsMoreThanItsShare) {
  const Gpu gpu = gpu_called("a100-sxm-80gb");
  const Constants& constants = default_constants();
  const auto time = [&](int64_t tiles) { return KernelModel(gpu, constants).gemm({256 * tiles, 128, 256}); };
  EXPECT_GT(time(gpu.sms + 1) / time(gpu.sms), 1 + 3.0 / gpu.sms);
}

TEST(Kernels, APowerCapSlowsGemmsAndNotMemory) {
  const Constants& constants = default_constants();
  const Gpu rated = gpu_called("h100-sxm");
  Gpu capped = rated;
  capped.rated_watts = rated.watts;
  capped.watts = rated.watts / 2;
  const Gemm shape{16384, 16384, 16384};
  EXPECT_NEAR(KernelModel(capped, constants).gemm(shape) / KernelModel(rated, constants).gemm(shape),
              std::pow(2, constants.number("gpu.power_exponent")), 0.01);
  EXPECT_EQ(KernelModel(capped, constants).memory_bound(1e9), KernelModel(rated, constants).memory_bound(1e9));
  EXPECT_FALSE(has_measured_kernels(capped, constants));
}

TEST(Kernels, AnFp4PeakBeyondTwiceFp8sCountsOnlyInPart) {
  const Constants& constants = default_constants();
  const Gpu even = gpu_called("b200");
  Gpu higher = gpu_called("b300");
  higher.name = even.name;  // So that only its peak differs.
  const Gemm shape{32768, 32768, 32768, 1, MathFormat::kFp4};
  EXPECT_NEAR(KernelModel(even, constants).gemm(shape) / KernelModel(higher, constants).gemm(shape),
              1 + 0.5 * constants.number("gpu.fp4_surplus_share"), 0.005);
}

TEST(Kernels, AHigherPowerLimitShowsOnlyInTraining) {
  Constants plain = default_constants();
  plain.set("gpu.gb300.speedup_in_training", 1);
  Constants faster = default_constants();
  faster.set("gpu.gb300.speedup_in_training", 1.2);
  const Gpu gpu = gpu_called("gb300");
  const auto gain = [&](Load load) {
    const Gemm shape{16384, 16384, 16384};
    return KernelModel(gpu, plain, load).gemm(shape) / KernelModel(gpu, faster, load).gemm(shape);
  };
  EXPECT_NEAR(gain(Load::kTraining), 1.2, 0.005);
  EXPECT_EQ(gain(Load::kBurst), 1);
}

TEST(Kernels, AWindowsCostGrowsWithTheSequenceAndNotItsSquare) {
  const Gpu gpu = gpu_called("h100-sxm");
  const KernelModel kernels(gpu, default_constants());
  const auto growth = [&](int64_t window) {
    const auto time = [&](int64_t tokens) {
      return kernels.attention_forward({.heads = 64, .queries = tokens, .keys = tokens, .window = window},
                                       AttentionKernel::kFlash3);
    };
    return time(1 << 17) / time(1 << 16);
  };
  EXPECT_NEAR(growth(1024), 2, 0.02);
  EXPECT_NEAR(growth(0), 4, 0.04);
}

TEST(Kernels, LayersThatDifferCostWhatEachWouldAlone) {
  const Gpu gpu = gpu_called("h100-sxm");
  const KernelModel kernels(gpu, default_constants());
  const SelfAttention attention{.heads = 8, .kv_heads = 2, .head_dim = 128};
  const TransformerLayer dense{attention, Mlp{4096}};
  const TransformerLayer sparse{attention, MixtureOfExperts{.expert = {512}, .top_k = 2}};
  const auto body_of = [&](const std::vector<TransformerLayer>& layers) {
    const Transformer model{.decoder_layers = layers, .hidden = 1024, .vocab = 128, .experts = 8};
    return cost_of(model, TrainingRun{.model = model, .seq_len = 512}, 1, kernels).body;
  };

  const std::vector<RepeatedLayer> body = body_of({dense, sparse, sparse, dense});
  ASSERT_EQ(body.size(), 3);
  EXPECT_EQ(body[1].count, 2);
  EXPECT_EQ(body[1].layer.parameters.expert, 8 * 2 * 1024 * 512);
  EXPECT_EQ(body[1].layer.forward.compute, body_of({sparse}).front().layer.forward.compute);
  EXPECT_EQ(body[2].count, 1);
  EXPECT_EQ(body[2].layer.parameters.expert, 0);
  EXPECT_EQ(body[2].layer.forward.compute, body_of({dense}).front().layer.forward.compute);
}

}  // namespace
}  // namespace gradwire
