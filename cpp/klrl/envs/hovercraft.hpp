// A craft with two thrusters, to be brought to rest at the centre of a vortex.
// Observation (x, y, ẋ, ẏ). docs/environments.md has the equations.
#pragma once

#include "klrl/envs/environment.hpp"

namespace klrl {

class Hovercraft : public CopyableEnvironment<Hovercraft> {
 public:
  struct Parameters {
    double mass, drag;
    double swirl;         // the vortex's rate of turn at its centre
    double thrust_angle;  // by which the thrusters are turned from the axes
  };

  explicit Hovercraft(const Parameters& parameters);

 private:
  void start(std::uint64_t seed) override;
  Outcome advance(const double* action) override;

  Parameters parameters_;
};

}  // namespace klrl
