#include "klrl/dyna/look_ahead.hpp"

#include <algorithm>

#include "klrl/support/require.hpp"
#include "klrl/support/thread_pool.hpp"

namespace klrl {
namespace {

constexpr Index kStepsPerTask = 256, kGradientPathsPerTask = 32;

void require_same_model(const Simulator& simulator, const RollOut& roll_out,
                        const KernelFunction& value) {
  const WorldModel& model = simulator.model();
  require(roll_out.states.cols() == model.state_size() &&
              roll_out.actions.cols() == model.action_size() &&
              std::ranges::max(roll_out.anchors) < simulator.real().states.rows(),
          "the roll-out is from another model");
  simulator.require_value(value);
}

// 1 where clipping to `range` has left an entry alone.
Matrix unclipped_mask(const Matrix& rows, const Matrix& range) {
  const Index n = rows.rows();
  return (rows.array() > range.row(0).replicate(n, 1).array() &&
          rows.array() < range.row(1).replicate(n, 1).array())
      .cast<double>();
}

}  // namespace

Vector action_values(const Simulator& simulator, const RollOut& roll_out, ConstMatrixRef actions,
                     const KernelFunction& value, ConstMatrixRef corrections, double gamma,
                     const Bonus* bonus) {
  require_same_model(simulator, roll_out, value);
  const Index n = roll_out.size();
  require(actions.rows() == n && corrections.rows() == n && corrections.cols() == value.dimension(),
          "there must be an action and a correction for each step of the roll-out");
  Vector values(n);
  const auto evaluate_block = [&](Index task) {
    const Index top = task * kStepsPerTask, rows = std::min(kStepsPerTask, n - top);
    const auto anchors = roll_out.anchors.begin() + top;
    const ImaginedSteps steps = simulator.step(
        roll_out.states.middleRows(top, rows), actions.middleRows(top, rows),
        Indices(anchors, anchors + rows), roll_out.nearness.segment(top, rows), bonus);
    const Matrix shifts = simulator.model().differences(
        steps.next_states, roll_out.steps.next_states.middleRows(top, rows));
    Vector next_values = value.values(steps.next_states);
    for (Index j = 0; j < shifts.cols(); ++j) {
      next_values += shifts.col(j).cwiseProduct(corrections.col(j).segment(top, rows));
    }
    values.segment(top, rows) =
        steps.rewards.array() + gamma * (1 - steps.payoffs.ending.array()) * next_values.array();
  };
  parallel_for(ceil_div(n, kStepsPerTask), simulator.model().work_per_step() * n, evaluate_block,
               Interrupt::kPoll);
  return values;
}

ValueGradients value_gradients(const Simulator& simulator, const RollOut& roll_out,
                               const KernelFunction& policy, const KernelFunction& value,
                               ConstVectorRef decays, double gamma, double limit) {
  require_same_model(simulator, roll_out, value);
  simulator.require_policy(policy);
  const WorldModel& model = simulator.model();
  const Index n = roll_out.size(), d = model.state_size(), a = model.action_size();
  const Index length = roll_out.length, paths = n / length;
  require(decays.size() == n, "there must be a decay for each step of the roll-out");
  const Matrix& next = roll_out.steps.next_states;
  const Payoffs& payoffs = roll_out.steps.payoffs;
  const Vector survival = 1 - payoffs.ending.array();

  // Slopes are measured per unit of distance, and are 0 along a column that has no unit.
  const Vector& units = simulator.units();
  const Vector spans = (units.array() > 0).select(units.cwiseInverse(), 0);
  const auto length_of = [&](const auto& slope) {
    return Vector(slope.transpose().cwiseProduct(spans)).norm();
  };
  const Matrix next_slopes = value.pull_back(next, Matrix::Ones(n, 1));
  Vector limits(n);
  for (Index i = 0; i < n; ++i) limits[i] = limit * length_of(next_slopes.row(i));
  limits.array() += limits.mean();

  // ∂Q/∂s′ without the correction. The reward's inputs are [s′ − s, a, s′].
  const Matrix inputs = reward_inputs(roll_out.states, roll_out.actions, next);
  Matrix by_reward = model.reward.pull_back(inputs, survival);
  if (model.ending) by_reward += model.ending_reward.pull_back(inputs, payoffs.ending);
  Matrix by_next =
      by_reward.leftCols(d) + by_reward.rightCols(d) + gamma * survival.asDiagonal() * next_slopes;
  if (model.ending) {
    const Vector next_values = value.values(next);
    // Q moves by this for each unit of the chance p of an ending, and ∂p/∂(log odds) = p(1 − p).
    const Vector by_ending = payoffs.ending_reward - payoffs.reward - gamma * next_values;
    by_next += model.ending->pull_back(
        next, Matrix(survival.cwiseProduct(payoffs.ending).cwiseProduct(by_ending)));
  }

  ValueGradients out{Matrix(n, a), Matrix::Zero(n, d)};
  // From a path's last step to its first, with s′ = s + change(s, a) and a = π(s):
  //   by_change  = ∂Q/∂s′, with this step's correction
  //   ∂Q/∂a      = ∂r/∂a + by_change·∂change/∂a
  //   dQ/ds      = ∂r/∂s + by_change·(I + ∂change/∂s) + ∂Q/∂a·∂π/∂s
  // The step before gets λ·(dQ/ds − ∇V(s)) as its correction.
  const auto backpropagate = [&](Index task) {
    const Index first = task * kGradientPathsPerTask,
                count = std::min(kGradientPathsPerTask, paths - first);
    const auto all = Eigen::placeholders::all;
    for (Index t = length - 1; t >= 0; --t) {
      const auto rows = Eigen::seqN(first * length + t, count, length);
      const Matrix states = roll_out.states(rows, all), actions = roll_out.actions(rows, all);
      const Matrix reward_slopes = by_reward(rows, all);
      const Vector weights = gamma * survival(rows);
      const Matrix by_change =
          (by_next(rows, all) + weights.asDiagonal() * out.corrections(rows, all))
              .cwiseProduct(unclipped_mask(next(rows, all), model.state_range));
      const Matrix by_inputs = model.change.pull_back(change_inputs(states, actions), by_change);
      const Matrix by_action = by_inputs.rightCols(a) + reward_slopes.middleCols(d, a);
      out.by_action(rows, all) = by_action;

      const auto before = Eigen::seqN(first * length + t - 1, count, length);
      if (t == 0 || Vector(decays(before)).isZero(0)) continue;
      Matrix slope_errors =
          by_change + by_inputs.leftCols(d) - reward_slopes.leftCols(d) - next_slopes(before, all);
      if (!simulator.discrete()) {
        slope_errors += policy.pull_back(
            states, Matrix(by_action.cwiseProduct(unclipped_mask(actions, model.action_range))));
      }
      for (Index i = 0; i < count; ++i) {
        const double size = length_of(slope_errors.row(i)), max_size = limits[before[i]];
        out.corrections.row(before[i]) =
            decays[before[i]] * (size > max_size ? max_size / size : 1) * slope_errors.row(i);
      }
    }
  };
  parallel_for(ceil_div(paths, kGradientPathsPerTask), model.work_per_step() * n, backpropagate,
               Interrupt::kPoll);
  return out;
}

}  // namespace klrl
