#pragma once

#include <array>
#include <compare>
#include <string_view>

namespace gradwire::nccl {

// In the order of NCCL's ids, which settles ties. Send and receive bypass the tuner.
enum class Algorithm { kTree, kRing, kCollNetDirect, kCollNetChain, kNvls, kNvlsTree, kPat, kP2p };
enum class Protocol { kLl, kLl128, kSimple };

inline constexpr std::array<std::string_view, 8> kAlgorithmNames{"Tree", "Ring",     "CollNetDirect", "CollNetChain",
                                                                 "NVLS", "NVLSTree", "PAT",           "P2P"};
inline constexpr std::array<std::string_view, 3> kProtocolNames{"LL", "LL128", "Simple"};

inline std::string_view name_of(Algorithm algorithm) { return kAlgorithmNames.at(static_cast<size_t>(algorithm)); }
inline std::string_view name_of(Protocol protocol) { return kProtocolNames.at(static_cast<size_t>(protocol)); }

struct Method {
  Algorithm algorithm = Algorithm::kRing;
  Protocol protocol = Protocol::kSimple;

  auto operator<=>(const Method&) const = default;
};

// How one call is run.
struct Choice {
  Method method;
  int channels = 0;  // For send and receive: of each pair.

  auto operator<=>(const Choice&) const = default;
};

}  // namespace gradwire::nccl
