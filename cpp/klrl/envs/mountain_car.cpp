#include "klrl/envs/mountain_car.hpp"

#include <algorithm>

#include "klrl/support/random.hpp"

namespace klrl {
namespace {

constexpr double kCarWall = -1.2, kCarGoal = 0.5, kCarEdge = 0.6, kCarMaxSpeed = 0.07;

}  // namespace

MountainCar::MountainCar(double force, double gravity)
    : CopyableEnvironment(discrete_spaces(2, 3)), force_(force), gravity_(gravity) {}

void MountainCar::start(std::uint64_t seed) {
  Random random(seed);
  position_ = random.uniform(kCarWall, kCarGoal);
  velocity_ = random.uniform(-kCarMaxSpeed, kCarMaxSpeed);
  observe();
}

Outcome MountainCar::advance(const double* action) {
  velocity_ += (action[0] - 1) * force_ - std::cos(3 * position_) * gravity_;
  velocity_ = std::clamp(velocity_, -kCarMaxSpeed, kCarMaxSpeed);
  position_ = std::clamp(position_ + velocity_, kCarWall, kCarEdge);
  if (position_ == kCarWall && velocity_ < 0) velocity_ = 0;
  observe();
  return {.reward = -1, .terminated = position_ >= kCarGoal && velocity_ >= 0};
}

// Rounded to float32, as Gymnasium's observations are.
void MountainCar::observe() {
  observation_[0] = static_cast<float>(position_);
  observation_[1] = static_cast<float>(velocity_);
}

}  // namespace klrl
