// Gymnasium's Pendulum-v1, step for step, with the parameters that its task families vary.
#pragma once

#include "klrl/envs/environment.hpp"

namespace klrl {

class Pendulum : public CopyableEnvironment<Pendulum> {
 public:
  struct Parameters {
    double mass, length, gravity;
    double torque_sign;   // −1 reverses the motor
    double angle_offset;  // added to the observed angle, so the goal appears at this angle
  };

  explicit Pendulum(const Parameters& parameters);

  // Moves the pendulum to a start that the caller has drawn.
  void place(double angle, double speed);

 private:
  void start(std::uint64_t seed) override;
  Outcome advance(const double* action) override;
  void observe();

  Parameters parameters_;
  double angle_ = 0, speed_ = 0;
};

}  // namespace klrl
