#include "klrl/dyna/shooting.hpp"

#include <algorithm>
#include <cmath>

#include "klrl/support/memory.hpp"
#include "klrl/support/random.hpp"
#include "klrl/support/require.hpp"
#include "klrl/support/thread_pool.hpp"

namespace klrl {
namespace {

// sequences × (knots·a). In each half, the first row is 0 and σ then rises geometrically.
Matrix noise_at_knots(const ShootingOptions& options, Random& random) {
  const Index half = options.sequences / 2, a = options.noise.size();
  Matrix noise = Matrix::Zero(options.sequences, options.knots * a);
  for (Index i = 0; i < 2 * half; ++i) {
    if (i % half == 0) continue;
    const double share = std::pow(options.span, (i % half + 1.0) / half - 1);
    for (Index j = 0; j < noise.cols(); ++j) {
      noise(i, j) = share * options.noise[j % a] * random.normal();
    }
  }
  return noise;
}

Matrix noise_at_step(const Matrix& at_knots, const ShootingOptions& options, Index step) {
  const Index a = options.noise.size();
  const double position = step * (options.knots - 1.0) / std::max<Index>(options.horizon - 1, 1);
  const Index left = static_cast<Index>(position), right = std::min(left + 1, options.knots - 1);
  const double weight = position - left;
  return (1 - weight) * at_knots.middleCols(left * a, a) +
         weight * at_knots.middleCols(right * a, a);
}

}  // namespace

Matrix shoot(const Simulator& simulator, const KernelFunction& policy, const KernelFunction& value,
             ConstMatrixRef states, ConstMatrixRef guess, ConstMatrixRef legal,
             const ShootingOptions& options, const Bonus* bonus) {
  simulator.require_policy(policy);
  simulator.require_value(value);
  const Index n = states.rows(), a = policy.outputs(), count = options.sequences, half = count / 2;
  require(count >= 2 && count % 2 == 0 && options.horizon > 0 && options.knots > 0,
          "a plan needs an even number of sequences, a step and a knot");
  require(states.cols() == policy.dimension() && options.noise.size() == a && guess.rows() == n &&
              guess.cols() % a == 0 &&
              (legal.size() == 0 || (legal.rows() == n && legal.cols() == a)),
          "the states, the guess, the noise and the legal actions must match the policy");
  require_memory(8.0 * (n + count) * options.horizon * a, "the plans");

  Matrix plans(n, options.horizon * a);
  const auto plan_from = [&](Index row) {
    Random random(derive_seed(options.seed, row));
    const Matrix at_knots = noise_at_knots(options, random);
    Matrix current = states.row(row).replicate(count, 1), tried(count, plans.cols());
    Vector returns = Vector::Zero(count), discounts = Vector::Ones(count);
    for (Index t = 0; t < options.horizon; ++t) {
      Matrix outputs = noise_at_step(at_knots, options, t);
      const Index closed = t * a < guess.cols() ? half : count;
      outputs.topRows(closed) += policy.values(current.topRows(closed));
      for (Index i = closed; i < count; ++i) outputs.row(i) += guess.row(row).segment(t * a, a);
      const Matrix allowed = t == 0 && legal.size() > 0 ? Matrix(legal.row(row).replicate(count, 1))
                                                        : simulator.legal(current);
      const Matrix actions = simulator.actions(std::move(outputs), allowed);
      tried.middleCols(t * a, a) = actions;

      ImaginedSteps steps = simulator.step(current, actions, bonus);
      returns += discounts.cwiseProduct(steps.rewards);
      discounts.array() *= options.gamma * (1 - steps.payoffs.ending.array());
      current = std::move(steps.next_states);
    }
    returns += discounts.cwiseProduct(value.values(current).col(0));
    Index best;
    returns.maxCoeff(&best);
    plans.row(row) = tried.row(best);
  };
  parallel_for(n, simulator.model().work_per_step() * n * count * options.horizon, plan_from,
               Interrupt::kPoll);
  return plans;
}

}  // namespace klrl
