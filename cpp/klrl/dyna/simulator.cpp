#include "klrl/dyna/simulator.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "klrl/support/require.hpp"

namespace klrl {
namespace {

template <class Rows>
void add_residuals(Rows& rows, const Rows& residuals, const Indices& anchors,
                   const Vector& nearness) {
  for (Index i = 0; i < rows.rows(); ++i) {
    if (anchors[i] != kNoAnchor) rows.row(i) += nearness[i] * residuals.row(anchors[i]);
  }
}

double squared_distance(const double* x, const double* y, const Vector& units) {
  double sum = 0;
  for (Index j = 0; j < units.size(); ++j) sum += std::pow((x[j] - y[j]) * units[j], 2);
  return sum;
}

}  // namespace

Simulator::Simulator(WorldModel model, RealSteps real, Vector units, double reach, bool discrete,
                     RewardFunction reward)
    : model_(std::move(model)),
      real_(std::move(real)),
      units_(std::move(units)),
      reach_(reach),
      discrete_(discrete),
      reward_(std::move(reward)) {
  const Index n = real_.states.rows();
  require(real_.rewards.size() == n && real_.terminated.size() == n &&
              std::ssize(real_.following) == n && units_.size() == model_.state_size() &&
              (!model_.legal || n == 0 ||
               (real_.legal.rows() == n && real_.legal.cols() == model_.action_size())),
          "the real steps need a row each of every array, and a unit for each column");
  require(reach > 0, "reach must be positive");
  for (const Index t : real_.following) require(t >= kNoAnchor && t < n, "there is no step ", t);
  if (n == 0) return;

  const Matrix predicted = model_.next_states(real_.states, real_.actions);
  const Payoffs payoffs = model_.payoffs(real_.states, real_.actions, real_.next_states);
  const auto ended = real_.terminated.array();
  state_residuals_ = model_.differences(real_.next_states, predicted);
  payoff_residuals_ = {(1 - ended) * (real_.rewards - payoffs.reward).array(),
                       real_.terminated - payoffs.ending,
                       ended * (real_.rewards - payoffs.ending_reward).array()};
  if (model_.legal) legal_residuals_ = real_.legal - model_.legal->values(real_.states);
  squared_errors_.resize(n);
  const Vector origin = Vector::Zero(units_.size());
  for (Index t = 0; t < n; ++t) {
    squared_errors_[t] = squared_distance(&state_residuals_(t, 0), origin.data(), units_);
  }
  mean_squared_error_ = squared_errors_.mean();
}

void Simulator::require_policy(const KernelFunction& policy) const {
  require(policy.dimension() == model_.state_size() && policy.outputs() == model_.action_size(),
          "the policy is for other states or actions than the model's");
}

void Simulator::require_value(const KernelFunction& value) const {
  require(value.dimension() == model_.state_size() && value.outputs() == 1,
          "the value function must map a state to one number");
}

Vector Simulator::nearness(ConstMatrixRef states, const Indices& anchors) const {
  Vector out = Vector::Zero(states.rows());
  for (Index i = 0; i < states.rows(); ++i) {
    if (anchors[i] == kNoAnchor) continue;
    const double squared =
        squared_distance(states.row(i).data(), &real_.states(anchors[i], 0), units_);
    out[i] = std::exp(-squared / (2 * reach_ * reach_));
  }
  return out;
}

Matrix Simulator::legal(ConstMatrixRef states, const Indices& anchors,
                        const Vector& nearness) const {
  if (!model_.legal) return Matrix::Ones(states.rows(), model_.action_size());
  Matrix scores = model_.legal->values(states);
  add_residuals(scores, legal_residuals_, anchors, nearness);
  for (auto row : scores.rowwise()) {
    const double threshold = std::min(0.5, row.maxCoeff());
    row = (row.array() >= threshold).cast<double>();
  }
  return scores;
}

ImaginedSteps Simulator::step(ConstMatrixRef states, ConstMatrixRef actions, const Indices& anchors,
                              const Vector& nearness, const Bonus* bonus) const {
  Matrix next = model_.next_states(states, actions);
  add_residuals(next, state_residuals_, anchors, nearness);
  model_.wrap(next);
  clip_rows(next, model_.state_range);
  Payoffs payoffs = model_.payoffs(states, actions, next);
  for (const auto part : {&Payoffs::reward, &Payoffs::ending, &Payoffs::ending_reward}) {
    add_residuals(payoffs.*part, payoff_residuals_.*part, anchors, nearness);
  }
  if (reward_) {
    payoffs.reward = payoffs.ending_reward = reward_(states, actions, next);
    require(payoffs.reward.size() == next.rows(), "there must be a reward for each step");
  }
  model_.clip(payoffs);
  Vector rewards = payoffs.expected();
  if (bonus) {
    const Vector visits = bonus->visits.values(next).col(0);
    for (Index i = 0; i < rewards.size(); ++i)
      rewards[i] += bonus->weight / std::sqrt(1 + visits[i]);
  }
  return {std::move(next), std::move(payoffs), std::move(rewards)};
}

Matrix Simulator::legal(ConstMatrixRef states) const {
  return legal(states, Indices(states.rows(), kNoAnchor), Vector());
}

ImaginedSteps Simulator::step(ConstMatrixRef states, ConstMatrixRef actions,
                              const Bonus* bonus) const {
  return step(states, actions, Indices(states.rows(), kNoAnchor), Vector(), bonus);
}

Matrix Simulator::actions(Matrix outputs, const Matrix& legal) const {
  if (!discrete_) {
    clip_rows(outputs, model_.action_range);
    return outputs;
  }
  for (Index i = 0, best; i < outputs.rows(); ++i) {
    (legal.row(i).array() > 0)
        .select(outputs.row(i), -std::numeric_limits<double>::infinity())
        .maxCoeff(&best);
    outputs.row(i).setZero();
    outputs(i, best) = 1;
  }
  return outputs;
}

}  // namespace klrl
