#include "host/gemm_shapes.h"

#include <algorithm>
#include <array>
#include <set>
#include <tuple>

namespace probe {
namespace {

using Shapes = std::vector<GemmShape>;

// One tensor-parallel rank's share of a transformer layer.
struct Layer {
  const char* model;
  int64_t tokens, hidden, qkv, attention, mlp_up, mlp_down, tp;
};

constexpr Layer kLlama8b = {"llama3-8b", 8192, 4096, 6144, 4096, 28672, 14336, 1};
constexpr Layer kGpt175b = {"gpt3-175b", 2048, 12288, 36864, 12288, 49152, 49152, 8};
constexpr Layer kGpt1b = {"gpt3-1.3b", 4096, 2048, 6144, 2048, 8192, 8192, 1};
constexpr Layer kLlama70b = {"llama3-70b", 8192, 8192, 10240, 8192, 57344, 28672, 4};
constexpr std::array<Layer, 12> kLayers = {{
    kLlama8b,
    kGpt175b,
    kGpt1b,
    kLlama70b,
    {"gpt2-small", 8192, 768, 2304, 768, 3072, 3072, 1},
    {"bert-large", 2048, 1024, 3072, 1024, 4096, 4096, 1},
    {"gpt2-xl", 4096, 1600, 4800, 1600, 6400, 6400, 1},
    {"llama2-7b", 4096, 4096, 12288, 4096, 22016, 11008, 2},
    {"llama2-13b", 4096, 5120, 15360, 5120, 27648, 13824, 1},
    {"llama2-70b", 4096, 8192, 10240, 8192, 57344, 28672, 8},
    {"llama3-405b", 8192, 16384, 18432, 16384, 106496, 53248, 8},
    {"mt-nlg-530b", 2048, 20480, 61440, 20480, 81920, 81920, 8},
}};

void add_linear(Shapes& shapes, const std::string& group, Dtype dtype, int64_t tokens, int64_t in, int64_t out) {
  shapes.push_back({group, dtype, Pass::kForward, tokens, out, in});
  shapes.push_back({group, dtype, Pass::kDgrad, tokens, in, out});
  shapes.push_back({group, dtype, Pass::kWgrad, out, in, tokens});
}

void add_layer(Shapes& shapes, const Layer& layer, Dtype dtype) {
  add_linear(shapes, layer.model, dtype, layer.tokens, layer.hidden, layer.qkv / layer.tp);
  add_linear(shapes, layer.model, dtype, layer.tokens, layer.attention / layer.tp, layer.hidden);
  add_linear(shapes, layer.model, dtype, layer.tokens, layer.hidden, layer.mlp_up / layer.tp);
  add_linear(shapes, layer.model, dtype, layer.tokens, layer.mlp_down / layer.tp, layer.hidden);
}

void add_batched(Shapes& shapes) {
  // Unfused attention, as {heads × sequences, sequence length, head size}.
  for (const auto& [batch, length, head] : std::vector<std::array<int64_t, 3>>{
           {256, 128, 64}, {64, 512, 64}, {96, 1024, 64}, {32, 2048, 80}, {12, 2048, 128}, {16, 4096, 128}}) {
    shapes.push_back({"attention", Dtype::kBf16, Pass::kForward, length, length, head, batch});
    shapes.push_back({"attention", Dtype::kBf16, Pass::kDgrad, length, head, length, batch});
    shapes.push_back({"attention", Dtype::kBf16, Pass::kWgrad, length, head, length, batch});
  }
  // Equally loaded experts, as {experts, tokens each, in, out}.
  for (const auto& [experts, tokens, in, out] : std::vector<std::array<int64_t, 4>>{
           {4, 1024, 4096, 14336}, {8, 256, 7168, 4096}, {4, 4096, 2048, 7168}, {16, 512, 4096, 3072}}) {
    add_linear(shapes, "experts", Dtype::kBf16, tokens, in, out);
    std::for_each(shapes.end() - 3, shapes.end(), [count = experts](GemmShape& shape) { shape.batch = count; });
  }
}

void add_quantisation(Shapes& shapes) {
  const auto add = [&](const char* group, int64_t m, int64_t n, int64_t k) {
    shapes.push_back({group, Dtype::kBf16, Pass::kForward, m, n, k});
  };
  for (int64_t m = 128; m <= 3328; m += 128) add("waves", m, 4096, 4096);
  for (const int64_t m : {1, 8, 32, 64, 136, 264, 1032, 1064, 2056, 2120}) add("tiles", m, 4096, 4096);
  for (int64_t k = 32; k <= 32768; k *= 2) add("depth", 4096, 4096, k);
  for (const int64_t side : {128, 256, 512, 1024}) add("depth", side, side, 32768);
  // Rows that are not a multiple of 16 bytes rule out the fastest kernels.
  for (const int64_t side : {1000, 1001, 3000, 4095, 4098, 4100}) add("odd", side, side, side);
  add_linear(shapes, "odd", Dtype::kBf16, 4096, 768, 50257);
  add_linear(shapes, "odd", Dtype::kBf16, 3001, 4096, 11008);
}

}  // namespace

const char* name(Dtype dtype) { return std::array{"bf16", "fp16", "tf32", "fp32", "fp8"}[static_cast<size_t>(dtype)]; }
const char* name(Pass pass) { return std::array{"forward", "dgrad", "wgrad"}[static_cast<size_t>(pass)]; }
int input_bytes(Dtype dtype) { return dtype == Dtype::kFp8 ? 1 : output_bytes(dtype); }
int output_bytes(Dtype dtype) { return dtype == Dtype::kTf32 || dtype == Dtype::kFp32 ? 4 : 2; }

std::vector<GemmShape> training_gemms() {
  Shapes shapes;
  for (const Layer& layer : kLayers) add_layer(shapes, layer, Dtype::kBf16);
  add_linear(shapes, "logits", Dtype::kBf16, 4096, 768, 50304);
  add_linear(shapes, "logits", Dtype::kBf16, 4096, 4096, 128256);
  add_linear(shapes, "logits", Dtype::kBf16, 2048, 12288, 6400);
  add_batched(shapes);
  add_quantisation(shapes);
  for (const Layer& layer : {kGpt1b, kGpt175b}) add_layer(shapes, layer, Dtype::kFp16);
  for (const Layer& layer : {kGpt1b, kGpt175b, kLlama8b, kLlama70b}) add_layer(shapes, layer, Dtype::kFp8);
  for (const Dtype dtype : {Dtype::kTf32, Dtype::kFp32}) add_layer(shapes, kGpt1b, dtype);
  for (const Dtype dtype : {Dtype::kBf16, Dtype::kFp16, Dtype::kTf32, Dtype::kFp32, Dtype::kFp8}) {
    for (int64_t side = 128; side <= 8192; side *= 2)
      shapes.push_back({"square", dtype, Pass::kForward, side, side, side});
  }

  Shapes distinct;
  std::set<std::tuple<Dtype, Pass, int64_t, int64_t, int64_t, int64_t>> seen;
  for (const GemmShape& s : shapes) {
    const Pass layout = s.dtype == Dtype::kFp8 ? Pass::kForward : s.pass;  // fp8 has only the one
    if (seen.emplace(s.dtype, layout, s.m, s.n, s.k, s.batch).second) distinct.push_back(s);
  }
  std::stable_sort(distinct.begin(), distinct.end(), [](const auto& a, const auto& b) { return a.dtype < b.dtype; });
  return distinct;
}

std::vector<GemmShape> quick_gemms() {
  Shapes shapes = {{"quick", Dtype::kBf16, Pass::kDgrad, 129, 67, 255, 3}};
  for (const Dtype dtype : {Dtype::kBf16, Dtype::kFp16, Dtype::kTf32, Dtype::kFp32, Dtype::kFp8}) {
    add_linear(shapes, "quick", dtype, 512, 256, 768);
  }
  return shapes;
}

}  // namespace probe
