#pragma once

#include <vector>

#include "studies/diagnosis/verdict.h"

namespace gradwire {

// Hardware that would account for some slow runs. A part is a host or, in runs with one GPU on each, that GPU with its
// NIC and cable.
struct Suspect {
  enum class Kind {
    kPart,
    kOneOf,  // The runs cannot tell these parts apart.
    kPath,   // What lies between these parts, each of which is fine with others.
  };

  Kind kind = Kind::kPart;
  Names names;
  size_t slow_runs = 0;
};

// Compares runs of one shape on different hosts. It also marks as slow those that lag behind their peers.
std::vector<Suspect> find_suspects(std::vector<Verdict>& verdicts);

}  // namespace gradwire
