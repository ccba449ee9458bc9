#pragma once

#include "io/fields.h"

namespace gradwire {

// Why a collective may be slow. Of two that are equally likely, the earlier is listed first.
enum class Cause {
  kAcsOrIommu,
  kFewerNics,
  kGpudirectOff,
  kHashCollisions,
  kNvlsOff,
  kOtherAlgorithm,
  kOversubscription,
  kP2pOff,
  kPcieDowngrade,
  kRelaxedOrdering,
  kSlowLink,
  kSlowNvlink,
  kSockets,
};

Names names_of(Cause);
// What a user can do to see whether it is the real one.
const char* how_to_confirm(Cause cause);

}  // namespace gradwire
