#pragma once

#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "io/json.h"
#include "sim/error.h"

namespace gradwire {

// One side of a comparison.
struct Variant {
  std::string name;
  std::vector<std::string> changes;      // As "a.b=value".
  std::shared_ptr<const Json> scenario;  // As written, with the changes made.

  // Does the work, and puts the variant's name in its errors.
  template <class Work>
  auto naming(Work work) const {
    try {
      return work();
    } catch (const InputError& error) {
      throw error.within("variant " + name);
    }
  }
};

struct ComparisonRequest {
  std::vector<Variant> variants;  // The first is the baseline.
  std::optional<int64_t> seeds;
  std::optional<std::set<double>> spreads;  // Values of cluster.socket.flow_spread to try.
  std::optional<size_t> simulations;        // The most layouts to try for each variant.
  bool asks_what_if = true;
};

// The request has `scenario` and `variants`, and optionally `seeds`, `spreads` and `simulations`. A variant is text
// such as "tuned:fast-socket+nccl.env.NCCL_BUFFSIZE=33554432", which may list several with commas, or an object with a
// "name" and dotted keys.
ComparisonRequest read_comparison_request(const Json& written);

}  // namespace gradwire
