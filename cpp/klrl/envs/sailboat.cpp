#include "klrl/envs/sailboat.hpp"

#include <algorithm>

#include "klrl/envs/angles.hpp"

namespace klrl {

Sailboat::Sailboat(const Parameters& parameters)
    : CopyableEnvironment(discrete_spaces(3, kRudders * kThrusts)), parameters_(parameters) {}

void Sailboat::start(std::uint64_t seed) {
  random_ = Random(seed);
  observation_ << random_.uniform(-std::numbers::pi, std::numbers::pi), 0, 0;
}

Outcome Sailboat::advance(const double* action) {
  const auto& [no_go_angle, gust, thrust_cost] = parameters_;
  const auto number = static_cast<Index>(action[0]);
  const double steering = std::sin((number / kThrusts - kRudders / 2) * std::numbers::pi / 60);
  const double thrust = 0.5 * (number % kThrusts) - 1;
  double &heading = observation_[0], &turn_rate = observation_[1], &speed = observation_[2];

  const double sail = std::max(0.0, 1 - std::exp(no_go_angle * no_go_angle - heading * heading));
  const double drive = thrust * (thrust > 0 ? sail : 0.1);
  turn_rate = 0.8 * turn_rate + 0.05 * (0.2 + std::abs(speed)) * steering + gust * random_.normal();
  speed = 0.9 * speed + 0.1 * (drive - 0.5 * std::abs(steering) * speed);
  heading = wrap_angle(heading + turn_rate);
  return {.reward = speed * std::cos(heading) - thrust_cost * thrust * thrust};
}

}  // namespace klrl
