// Gymnasium's MountainCar-v0, but starting anywhere. Observation (x, v); reward −1 a step.
#pragma once

#include "klrl/envs/environment.hpp"

namespace klrl {

class MountainCar : public CopyableEnvironment<MountainCar> {
 public:
  MountainCar(double force, double gravity);

 private:
  void start(std::uint64_t seed) override;
  Outcome advance(const double* action) override;
  void observe();

  double force_, gravity_;
  double position_ = 0, velocity_ = 0;
};

}  // namespace klrl
