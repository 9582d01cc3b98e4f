// A pole that hangs from a cart between two walls, to be swung up by a continuous force.
// Observation (x, ẋ, cos θ, sin θ, θ̇), with θ = 0 upright. docs/environments.md has the equations.
#pragma once

#include "klrl/envs/environment.hpp"

namespace klrl {

class CartPoleSwingUp : public CopyableEnvironment<CartPoleSwingUp> {
 public:
  struct Parameters {
    double cart_mass, pole_mass, length, gravity;
  };

  explicit CartPoleSwingUp(const Parameters& parameters);

 private:
  void start(std::uint64_t seed) override;
  Outcome advance(const double* action) override;
  void observe();

  Parameters parameters_;
  double position_ = 0, velocity_ = 0, angle_ = 0, angular_velocity_ = 0;
};

}  // namespace klrl
