#include "klrl/envs/cart_pole_swing_up.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "klrl/support/random.hpp"

namespace klrl {

CartPoleSwingUp::CartPoleSwingUp(const Parameters& parameters)
    : CopyableEnvironment(continuous_spaces(5, 1, 10.0)), parameters_(parameters) {}

void CartPoleSwingUp::start(std::uint64_t seed) {
  Random random(seed);
  position_ = random.uniform(-0.2, 0.2);
  angle_ = std::numbers::pi + random.uniform(-0.2, 0.2);
  velocity_ = angular_velocity_ = 0;
  observe();
}

Outcome CartPoleSwingUp::advance(const double* action) {
  constexpr int kSubsteps = 2;
  constexpr double kDt = 0.05 / kSubsteps, kWall = 3, kMaxSpeed = 10, kMaxAngularSpeed = 15;
  const auto& [cart_mass, pole_mass, length, gravity] = parameters_;
  const double force = action[0], mass = cart_mass + pole_mass, half_length = length / 2;
  for (int substep = 0; substep < kSubsteps; ++substep) {
    const double sine = std::sin(angle_), cosine = std::cos(angle_);
    const double force_per_mass =
        (force + pole_mass * half_length * angular_velocity_ * angular_velocity_ * sine) / mass;
    const double angular_acceleration =
        (gravity * sine - cosine * force_per_mass) /
        (half_length * (4.0 / 3 - pole_mass * cosine * cosine / mass));
    velocity_ +=
        (force_per_mass - pole_mass * half_length * angular_acceleration * cosine / mass) * kDt;
    velocity_ = std::clamp(velocity_, -kMaxSpeed, kMaxSpeed);
    angular_velocity_ = std::clamp(angular_velocity_ + angular_acceleration * kDt,
                                   -kMaxAngularSpeed, kMaxAngularSpeed);
    position_ += velocity_ * kDt;
    angle_ += angular_velocity_ * kDt;
    if (std::abs(position_) > kWall) {
      position_ = std::copysign(kWall, position_);
      velocity_ = 0;
    }
  }
  observe();
  return {.reward = observation_[2] - 1 - 0.05 * position_ * position_ - 0.001 * force * force};
}

void CartPoleSwingUp::observe() {
  observation_ << position_, velocity_, std::cos(angle_), std::sin(angle_), angular_velocity_;
}

}  // namespace klrl
