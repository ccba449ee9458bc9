#pragma once

#include <array>
#include <cstdint>

#include "sim/resource.h"

namespace gradwire {

// What a resource is. Capacities are raw bytes per second; the models charge headers and inefficiency by kind.
enum class LinkKind : uint8_t {
  kNvlink,
  kPcie,
  kRootPort,  // Both directions of a PCIe link where it enters a CPU.
  kCpuLink,   // Between sockets.
  kNic,       // A port, one way.
  kFabric,    // Between switches, one way.
  kThread,    // A host thread that copies, or all the cores that run such threads.
};

// How far apart two devices of a node are, best first, under NCCL's names.
enum class Distance : uint8_t {
  kNvl,  // NVLink.
  kPix,  // PCIe switches alone, or a superchip's own CPU.
  kPxn,  // NVLink to another GPU, then its PCIe switch.
  kPhb,  // Through a CPU.
  kSys,  // Through two CPUs.
};

// The links of a path in order. No path is long, so it needs no allocation.
class Route {
 public:
  void add(ResourceId link) { links_.at(size_++) = link; }
  const ResourceId* begin() const { return links_.data(); }
  const ResourceId* end() const { return links_.data() + size_; }
  size_t size() const { return size_; }

 private:
  std::array<ResourceId, 11> links_{};
  uint32_t size_ = 0;
};

}  // namespace gradwire
