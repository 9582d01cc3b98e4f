#include "klrl/lifelong/task_summary.hpp"

#include "klrl/linalg/dense.hpp"
#include "klrl/support/require.hpp"

namespace klrl {
namespace {

constexpr double kLeverageRidge = 1e-4;

void require_state_weights(const Vector& weights, Index states) {
  require(weights.size() == states && weights.allFinite() && (weights.array() >= 0).all() &&
              weights.sum() > 0,
          "a task needs a weight for each state, none negative and not all zero");
}

}  // namespace

TaskSummary::TaskSummary(Dictionary dictionary, Matrix policy_weights, ConstMatrixRef states,
                         ConstVectorRef weights, Index max_states)
    : dictionary_(std::move(dictionary)),
      policy_weights_(std::move(policy_weights)),
      states_(states),
      weights_(weights) {
  require_state_weights(weights_, states_.rows());
  require(max_states > 0, "a task needs at least one state");
  weights_ /= weights_.sum();
  if (states_.rows() > max_states) subsample(max_states);
  evaluate_policy();
}

TaskSummary::TaskSummary(const State& state)
    : dictionary_(state.child("dictionary")),
      policy_weights_(state.matrix("policy_weights")),
      states_(state.matrix("states")),
      weights_(state.vector("weights")) {
  require_state_weights(weights_, states_.rows());
  evaluate_policy();
}

State TaskSummary::state() const {
  return State()
      .set_child("dictionary", dictionary_.state())
      .set("policy_weights", policy_weights_)
      .set("states", states_)
      .set("weights", weights_);
}

Matrix TaskSummary::hessian(Matrix features, double ridge) const {
  features = weights_.cwiseSqrt().asDiagonal() * features;
  Matrix sum = ridge * Matrix::Identity(features.cols(), features.cols());
  add_gram(sum, 1, features);
  return sum;
}

// Systematic sampling, mostly by leverage wᵢ·ψᵢᵀH⁻¹ψᵢ, so that rarely visited regions stay covered.
void TaskSummary::subsample(Index max_states) {
  Matrix features = dictionary_.features(states_);
  Matrix factor = hessian(features, kLeverageRidge);
  require(cholesky(factor), "the task's states are not finite");
  solve_upper_right(factor, features);
  Vector chance = weights_.cwiseProduct(features.rowwise().squaredNorm());
  // A fifth of the samples follow the weights alone.
  chance += (chance.sum() / 4 + 1e-12) * weights_;
  chance *= max_states / chance.sum();

  Indices kept;
  double position = 0.5;
  for (Index i = 0; i < chance.size(); ++i) {
    position += std::min(chance[i], 1.0);
    if (position < 1) continue;
    position -= 1;
    weights_[i] /= std::min(chance[i], 1.0);
    kept.push_back(i);
  }
  states_ = Matrix(states_(kept, Eigen::placeholders::all));
  weights_ = Vector(weights_(kept));
  weights_ /= weights_.sum();
}

void TaskSummary::evaluate_policy() {
  coefficients_ = dictionary_.coefficients(policy_weights_);
  actions_ = dictionary_.evaluate(states_, coefficients_);
}

}  // namespace klrl
