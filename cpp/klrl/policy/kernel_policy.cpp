#include "klrl/policy/kernel_policy.hpp"

#include "klrl/support/require.hpp"

namespace klrl {

KernelPolicy::KernelPolicy(Dictionary dictionary, Matrix weights, Vector centre)
    : dictionary_(std::move(dictionary)), weights_(std::move(weights)), centre_(std::move(centre)) {
  require(weights_.rows() == dictionary_.size() && weights_.cols() == centre_.size(),
          "a policy needs a weight for each point and action");
  require(weights_.allFinite() && centre_.allFinite(), "a policy's weights must be finite");
  coefficients_ = dictionary_.coefficients(weights_).transpose();
}

KernelPolicy::KernelPolicy(const State& state)
    : KernelPolicy(Dictionary(state.child("dictionary")), state.matrix("weights"),
                   state.vector("centre")) {}

State KernelPolicy::state() const {
  return State()
      .set_child("dictionary", dictionary_.state())
      .set("weights", weights_)
      .set("centre", centre_);
}

void KernelPolicy::require_spaces(const Spaces& spaces) const {
  require(
      spaces.observation_size == dictionary_.dimension() && spaces.action_size() == centre_.size(),
      "the policy maps ", dictionary_.dimension(), " observed values to ", centre_.size(),
      " actions, but the environment has ", spaces.observation_size, " and ", spaces.action_size());
}

void KernelPolicy::mean(const double* observation, double* scratch, double* action) const {
  dictionary_.kernel_row(observation, scratch);
  for (Index a = 0; a < centre_.size(); ++a) {
    action[a] = centre_[a] + dot(coefficients_.row(a).data(), scratch, dictionary_.size());
  }
}

Matrix KernelPolicy::mean(ConstMatrixRef observations) const {
  Matrix actions = dictionary_.evaluate(observations, Matrix(coefficients_.transpose()));
  actions.rowwise() += centre_.transpose();
  return actions;
}

KernelPolicyActor::KernelPolicyActor(KernelPolicy policy)
    : policy_(std::move(policy)),
      scratch_(padded(policy_.dictionary().size())),
      action_(policy_.centre().size()) {}

Outcome KernelPolicyActor::step(Environment& environment) {
  policy_.mean(environment.observation().data(), scratch_.data(), action_.data());
  return environment.step(action_.data());
}

}  // namespace klrl
