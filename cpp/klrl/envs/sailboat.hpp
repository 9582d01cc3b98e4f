// A boat that must make way upwind; docs/environments.md has the equations.
// Observation (heading to the wind, turn rate, speed). Action = rudder · kThrusts + thrust.
#pragma once

#include "klrl/envs/environment.hpp"
#include "klrl/support/random.hpp"

namespace klrl {

class Sailboat : public CopyableEnvironment<Sailboat> {
 public:
  static constexpr Index kRudders = 61;  // −90° to 90° in steps of 3°
  static constexpr Index kThrusts = 7;   // −1 to 2 in steps of 0.5

  struct Parameters {
    double no_go_angle;  // the sail gives no drive this close to the wind
    double gust;         // standard deviation of the turn rate's noise
    double thrust_cost;
  };

  explicit Sailboat(const Parameters& parameters);

 private:
  void start(std::uint64_t seed) override;
  Outcome advance(const double* action) override;

  Parameters parameters_;
  Random random_;
};

}  // namespace klrl
