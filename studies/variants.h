#pragma once

#include <string>
#include <vector>

#include "scenario/fields.h"

namespace gradwire {

// A scenario's change for a comparison.
struct Variant {
  std::string name;
  std::vector<std::string> changes;  // As "a.b=value".

  Json applied_to(Json scenario) const;
};

// A separator inside a JSON string, list or object does not count, nor does the plus of an exponent.
std::vector<std::string> split_outside_json(std::string_view text, char separator);

// A request's `variants`. Each is text such as "tuned:fast-socket+nccl.env.NCCL_BUFFSIZE=33554432", which may list
// several with commas, or an object with a "name" and dotted keys.
std::vector<Variant> read_variants(Fields& request, const Json& scenario);

}  // namespace gradwire
