// m·ẍ = F − k·x − d·ẋ, integrated exactly with the force held over each step.
// Observation (x, ẋ), from (start, 0); reward −|(x − target, ẋ)| on the next state.
#pragma once

#include "klrl/envs/environment.hpp"

namespace klrl {

class SpringMass : public CopyableEnvironment<SpringMass> {
 public:
  struct Parameters {
    double mass, stiffness, damping, start, target, dt, max_force;
  };

  explicit SpringMass(const Parameters& parameters);

 private:
  void start(std::uint64_t seed) override;
  Outcome advance(const double* action) override;

  Parameters parameters_;
  Eigen::Matrix<double, 2, 3> transition_;  // (x, ẋ, F) → (x, ẋ)
};

}  // namespace klrl
