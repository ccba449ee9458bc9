#pragma once

namespace gradwire {

struct Range {
  double low = 0;
  double high = 0;
};

}  // namespace gradwire
