#pragma once

#include "validate/cases.h"

namespace gradwire {

// What `gradwire calibrate` prints, with the fitted cluster file under "cluster". The request is that of read_evidence.
Json calibrate(const Json& request, const Workers& workers = {});

}  // namespace gradwire
