#include "klrl/envs/spring_mass.hpp"

#include <cmath>

#include "klrl/support/require.hpp"

namespace klrl {
namespace {

// exp(A) by scaling and squaring, which treats under-, over- and critical damping alike.
Eigen::Matrix3d matrix_exponential(Eigen::Matrix3d a) {
  const int squarings = std::max(0, std::ilogb(a.cwiseAbs().sum()) + 2);
  a *= std::ldexp(1.0, -squarings);
  Eigen::Matrix3d sum = Eigen::Matrix3d::Identity(), term = sum;
  for (int order = 1; order <= 16; ++order) {
    term = (term * a / order).eval();
    sum += term;
  }
  for (int i = 0; i < squarings; ++i) sum = (sum * sum).eval();
  return sum;
}

}  // namespace

SpringMass::SpringMass(const Parameters& p)
    : CopyableEnvironment(continuous_spaces(2, 1, p.max_force)), parameters_(p) {
  Eigen::Matrix3d rates;
  rates << 0, 1, 0, -p.stiffness / p.mass, -p.damping / p.mass, 1 / p.mass, 0, 0, 0;
  rates *= p.dt;
  require(p.dt > 0 && rates.cwiseAbs().sum() < 1e12,
          "mass, stiffness, damping and dt are too extreme");
  transition_ = matrix_exponential(rates).topRows<2>();
}

void SpringMass::start(std::uint64_t) { observation_ << parameters_.start, 0; }

Outcome SpringMass::advance(const double* action) {
  const Eigen::Vector2d next =
      transition_ * Eigen::Vector3d(observation_[0], observation_[1], action[0]);
  observation_ = next;
  return {.reward = -Eigen::Vector2d(next[0] - parameters_.target, next[1]).norm()};
}

}  // namespace klrl
