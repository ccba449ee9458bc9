#include "web/engine/from_chars.h"

#include <fast_float/fast_float.h>

std::from_chars_result std::from_chars(const char* first, const char* last, double& value) {
  const auto [end, error] = fast_float::from_chars(first, last, value);
  return {end, error};
}
