#pragma once

namespace gradwire {

// The mean of the largest of `count` standard normal draws, within 0.03 of the truth.
double expected_largest_draw(int count);

}  // namespace gradwire
