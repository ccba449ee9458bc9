#pragma once

#include <array>
#include <string>

#include "sim/units.h"

namespace gradwire {

// Number formats that a GPU multiplies matrices in.
enum class MathFormat { kFp32, kTf32, kFp16, kBf16, kFp8, kFp4 };

struct Gpu {
  std::string name;
  std::string architecture;  // Names its family of constants: volta, turing, ampere, ada, hopper or blackwell.
  int sm_version = 0;        // Compute capability times ten.
  int sms = 0;
  std::array<FlopRate, 6> peaks{};  // Dense, by MathFormat; zero where the GPU lacks the format.
  Bytes memory;
  Rate memory_rate;
  int nvlinks = 0;
  Rate nvlink_rate;  // One link, one way.
  int pcie_gen = 0;
  bool is_card = false;     // A PCIe card, as opposed to a module on a baseboard.
  bool is_geforce = false;  // So it has neither P2P nor GPUDirect RDMA.
  Rate c2c_rate;            // One way, on superchips, where it replaces PCIe between the GPU and its CPU.
  double watts = 0;         // Its power limit.
  double rated_watts = 0;   // The limit that it is sold with. A lower one is a power cap.
  bool is_preset = false;   // It has the SMs and the peaks of the preset that it is named after.

  FlopRate peak(MathFormat format) const { return peaks[static_cast<size_t>(format)]; }
};

}  // namespace gradwire
