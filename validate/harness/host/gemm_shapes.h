#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace probe {

enum class Dtype { kBf16, kFp16, kTf32, kFp32, kFp8 };

// Which operand is transposed. With row-major tensors: forward is X·Wᵀ, dgrad dY·W, and wgrad dYᵀ·X.
enum class Pass { kForward, kDgrad, kWgrad };

const char* name(Dtype dtype);
const char* name(Pass pass);
int input_bytes(Dtype dtype);
int output_bytes(Dtype dtype);

// `batch` products, each with an m × n result summed over k.
struct GemmShape {
  std::string group;
  Dtype dtype;
  Pass pass;
  int64_t m, n, k;
  int64_t batch = 1;

  double flops() const { return 2.0 * m * n * k * batch; }
};

// Transformer layers, and shapes that show tile and wave quantisation. Sorted by type, with no shape twice.
std::vector<GemmShape> training_gemms();
// One small shape for each type and pass.
std::vector<GemmShape> quick_gemms();

}  // namespace probe
