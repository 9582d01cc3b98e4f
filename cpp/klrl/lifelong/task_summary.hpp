// All that the library keeps of a task: its single-task policy θ, and weighted states that stand
// for the Hessian H = Σ wᵢ·φ(xᵢ)φ(xᵢ)ᵀ + ρI (equation 20 of the paper that library.hpp cites).
#pragma once

#include "klrl/dictionary/dictionary.hpp"

namespace klrl {

class TaskSummary {
 public:
  // θ has whitened `policy_weights` (m × actions) on the dictionary.
  // Keeps at most `max_states` of the visited `states`, reweighted to leave H nearly unchanged.
  // `weights` are not negative; they are scaled to sum to 1.
  TaskSummary(Dictionary dictionary, Matrix policy_weights, ConstMatrixRef states,
              ConstVectorRef weights, Index max_states);
  explicit TaskSummary(const State& state);
  State state() const;

  const Dictionary& dictionary() const { return dictionary_; }
  const Matrix& policy_weights() const { return policy_weights_; }
  const Matrix& states() const { return states_; }
  const Vector& weights() const { return weights_; }
  const Matrix& coefficients() const { return coefficients_; }  // of θ, m × actions
  const Matrix& actions() const { return actions_; }            // θ at the states, n × actions

  // Σ wᵢψᵢψᵢᵀ + ρI, from the states' features Ψ over any dictionary.
  Matrix hessian(Matrix features, double ridge) const;

 private:
  void subsample(Index max_states);
  void evaluate_policy();

  Dictionary dictionary_;
  Matrix policy_weights_, states_;
  Vector weights_;
  Matrix coefficients_, actions_;
};

}  // namespace klrl
