#include "klrl/envs/hovercraft.hpp"

#include <algorithm>
#include <cmath>
#include <complex>

#include "klrl/support/random.hpp"

namespace klrl {

Hovercraft::Hovercraft(const Parameters& parameters)
    : CopyableEnvironment(continuous_spaces(4, 2, 1.0)), parameters_(parameters) {}

void Hovercraft::start(std::uint64_t seed) {
  Random random(seed);
  const double x = random.uniform(-2, 2), y = random.uniform(-2, 2);
  observation_ << x, y, 0, 0;
}

Outcome Hovercraft::advance(const double* action) {
  using Planar = std::complex<double>;
  constexpr double kDt = 0.1, kWall = 4;
  const auto& [mass, drag, swirl, thrust_angle] = parameters_;
  const Planar position(observation_[0], observation_[1]), thrust(action[0], action[1]);
  Planar velocity(observation_[2], observation_[3]);

  const Planar current = Planar(0, swirl) * position / (1 + std::norm(position));
  velocity += thrust * std::polar(kDt / mass, thrust_angle);
  // Quadratic drag, taken implicitly so that it is stable for any mass.
  const Planar slip = velocity - current;
  velocity = current + slip / (1 + drag * std::sqrt(std::norm(slip)) * kDt / mass);

  observation_.tail<2>() << velocity.real(), velocity.imag();
  for (int axis = 0; axis < 2; ++axis) {
    const double moved = observation_[axis] + observation_[axis + 2] * kDt;
    observation_[axis] = std::clamp(moved, -kWall, kWall);
    if (std::abs(moved) > kWall) observation_[axis + 2] = 0;
  }
  return {.reward = -observation_.head<2>().squaredNorm() - 0.05 * std::norm(thrust)};
}

}  // namespace klrl
