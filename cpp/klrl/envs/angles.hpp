#pragma once

#include <cmath>
#include <numbers>

namespace klrl {

// The same angle in [−π, π).
inline double wrap_angle(double angle) {
  constexpr double kTurn = 2 * std::numbers::pi;
  return angle - kTurn * std::floor((angle + std::numbers::pi) / kTurn);
}

}  // namespace klrl
