#pragma once

#include <array>
#include <compare>
#include <string_view>

namespace gradwire::nccl {

// In the order of NCCL's ids, which settles ties. Send and receive bypass the tuner, as does SwitchML.
enum class Algorithm { kTree, kRing, kCollNetDirect, kCollNetChain, kNvls, kNvlsTree, kPat, kP2p, kSwitchMl };
enum class Protocol { kLl, kLl128, kSimple };

inline constexpr std::array<std::string_view, 9> kAlgorithmNames{
    "Tree", "Ring", "CollNetDirect", "CollNetChain", "NVLS", "NVLSTree", "PAT", "P2P", "SwitchML"};
inline constexpr std::array<std::string_view, 3> kProtocolNames{"LL", "LL128", "Simple"};

inline std::string_view name_of(Algorithm algorithm) { return kAlgorithmNames.at(static_cast<size_t>(algorithm)); }
inline std::string_view name_of(Protocol protocol) { return kProtocolNames.at(static_cast<size_t>(protocol)); }

inline bool is_chain_to_switch(Algorithm algorithm) {
  return algorithm == Algorithm::kCollNetChain || algorithm == Algorithm::kSwitchMl;
}

struct Method {
  Algorithm algorithm = Algorithm::kRing;
  Protocol protocol = Protocol::kSimple;

  auto operator<=>(const Method&) const = default;
};

// How one call is run.
struct Choice {
  Method method;
  int channels = 0;  // For send and receive: of each pair.
  int widening = 1;  // For SwitchML, which sends every value as a 32-bit integer.

  auto operator<=>(const Choice&) const = default;
};

}  // namespace gradwire::nccl
