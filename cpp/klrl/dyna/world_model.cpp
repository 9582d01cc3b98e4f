#include "klrl/dyna/world_model.hpp"

#include <algorithm>
#include <cmath>

#include "klrl/support/require.hpp"

namespace klrl {
namespace {

bool has_shape(const KernelStack& function, Index inputs, Index outputs) {
  return function.dimension() == inputs && function.outputs() == outputs;
}

double logistic(double log_odds) { return 1 / (1 + std::exp(-std::clamp(log_odds, -30.0, 30.0))); }

}  // namespace

double WorldModel::work_per_step() const {
  return (2 * state_size() + kProfileWork) * (change.size() + reward.size());
}

void WorldModel::require_consistent() const {
  const Index d = state_size(), a = action_size();
  require(state_range.rows() == 2 && action_range.rows() == 2 && reward_range.rows() == 2 &&
              reward_range.cols() == 2 && periods.size() == d && has_shape(change, d + a, d) &&
              has_shape(reward, 2 * d + a, 1) && has_shape(ending_reward, 2 * d + a, 1) &&
              (!ending || has_shape(*ending, d, 1)) && (!legal || has_shape(*legal, d, a)),
          "the model's functions and ranges are for different states or actions");
}

Matrix WorldModel::next_states(ConstMatrixRef states, ConstMatrixRef actions) const {
  const Matrix changes = change.values(change_inputs(states, actions));
  require(states.cols() == state_size(), "the states must have ", state_size(), " columns");
  return states + changes;
}

Payoffs WorldModel::payoffs(ConstMatrixRef states, ConstMatrixRef actions,
                            ConstMatrixRef next) const {
  const Matrix inputs = reward_inputs(states, actions, next);
  const Vector rewards = reward.values(inputs);
  if (!ending) return {rewards, Vector::Zero(rewards.size()), Vector::Zero(rewards.size())};
  return {rewards, ending->values(next).unaryExpr(&logistic), ending_reward.values(inputs)};
}

void WorldModel::clip(Payoffs& payoffs) const {
  payoffs.reward = payoffs.reward.cwiseMax(reward_range(0, 0)).cwiseMin(reward_range(1, 0));
  payoffs.ending = payoffs.ending.cwiseMax(0).cwiseMin(1);
  payoffs.ending_reward =
      payoffs.ending_reward.cwiseMax(reward_range(0, 1)).cwiseMin(reward_range(1, 1));
}

void WorldModel::wrap(Matrix& states) const {
  for (Index j = 0; j < periods.size(); ++j) {
    if (periods[j] == 0) continue;
    auto column = states.col(j).array();
    column -= periods[j] * ((column - state_range(0, j)) / periods[j]).floor();
  }
}

Matrix WorldModel::differences(ConstMatrixRef to, ConstMatrixRef from) const {
  Matrix out = to - from;
  for (Index j = 0; j < periods.size(); ++j) {
    if (periods[j] == 0) continue;
    auto column = out.col(j).array();
    column -= periods[j] * (column / periods[j]).round();
  }
  return out;
}

Matrix change_inputs(ConstMatrixRef states, ConstMatrixRef actions) {
  require(states.rows() == actions.rows(), "there must be an action for each state");
  Matrix inputs(states.rows(), states.cols() + actions.cols());
  inputs << states, actions;
  return inputs;
}

Matrix reward_inputs(ConstMatrixRef states, ConstMatrixRef actions, ConstMatrixRef next) {
  require(states.rows() == actions.rows() && states.rows() == next.rows() &&
              states.cols() == next.cols(),
          "there must be an action and a next state for each state");
  Matrix inputs(states.rows(), 2 * states.cols() + actions.cols());
  inputs << next - states, actions, next;
  return inputs;
}

void clip_rows(Matrix& rows, const Matrix& range) {
  for (auto row : rows.rowwise()) row = row.cwiseMax(range.row(0)).cwiseMin(range.row(1));
}

}  // namespace klrl
