#include "klrl/envs/pendulum.hpp"

#include <algorithm>

#include "klrl/envs/angles.hpp"
#include "klrl/support/random.hpp"

namespace klrl {

Pendulum::Pendulum(const Parameters& parameters)
    : CopyableEnvironment(continuous_spaces(3, 1, 2.0)), parameters_(parameters) {}

void Pendulum::place(double angle, double speed) {
  angle_ = angle;
  speed_ = speed;
  observe();
}

void Pendulum::start(std::uint64_t seed) {
  Random random(seed);
  const double angle = random.uniform(-std::numbers::pi, std::numbers::pi);
  place(angle, random.uniform(-1, 1));
}

Outcome Pendulum::advance(const double* action) {
  constexpr double kDt = 0.05, kMaxSpeed = 8;
  const auto& [mass, length, gravity, torque_sign, angle_offset] = parameters_;
  // Gymnasium's action is float32, and so are the two products it enters.
  const auto torque = static_cast<float>(torque_sign * action[0]);
  const float effort = 0.001f * (torque * torque);
  const float drive = static_cast<float>(3 / (mass * length * length)) * torque;

  const double error = wrap_angle(angle_);
  const double cost = error * error + 0.1 * speed_ * speed_ + effort;
  speed_ += (1.5 * gravity / length * std::sin(angle_) + drive) * kDt;
  speed_ = std::clamp(speed_, -kMaxSpeed, kMaxSpeed);
  angle_ += speed_ * kDt;
  observe();
  return {.reward = -cost};
}

void Pendulum::observe() {
  const double seen = angle_ + parameters_.angle_offset;
  observation_ << static_cast<float>(std::cos(seen)), static_cast<float>(std::sin(seen)),
      static_cast<float>(speed_);
}

}  // namespace klrl
