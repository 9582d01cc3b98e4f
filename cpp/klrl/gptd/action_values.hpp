// Q(s, a) = Σᵢ αᵢ·k(xᵢ, x(s, a)) over a dictionary, for every action at once.
//
// x(s, a) is s followed by a's features, and k is a state kernel times an action kernel, so one
// state kernel row serves all actions. With no action features, x(s, a) is a's afterstate.
#pragma once

#include "klrl/dictionary/dictionary.hpp"
#include "klrl/envs/actor.hpp"
#include "klrl/support/random.hpp"

namespace klrl {

class ActionValues : public Actor {
 public:
  // `action_features` has a row for each action. Unless it has no columns, the dictionary's kernel
  // must be a product whose first factor reads only the state and whose second only the action.
  ActionValues(Dictionary dictionary, Matrix action_features);

  const Dictionary& dictionary() const { return dictionary_; }
  const Matrix& action_features() const { return action_features_; }
  Index size() const { return dictionary_.size(); }
  Index action_count() const { return action_features_.rows(); }
  Index state_size() const { return states_.dimension(); }
  bool uses_afterstates() const { return action_features_.cols() == 0; }

  // α = L⁻ᵀw, for size() whitened weights.
  void set_weights(const double* weights);

  // Q at points x (n × dictionary().dimension()).
  Vector at_points(ConstMatrixRef x) const;

  // Computes Q for the legal actions of one state. `rules` gives afterstates, and may be null
  // without them.
  void evaluate(const double* state, const ActionMask& legal, const Environment* rules);
  // Likewise for the current state. False if no action is legal.
  bool evaluate(const Environment& environment);

  // These describe the state last evaluated.
  const Indices& legal_actions() const { return legal_; }
  double value(Index action) const { return values_[slots_[action]]; }
  Index best_action() const;                // the first of equals
  Index best_action(Random& random) const;  // any of them
  // How far the whitened weights can move before another action is best; 0 for afterstates.
  double greedy_margin() const;
  Novelty project(Index action, double* features);  // features (padded) = ψ(x(s, a))

  // Appends the point last projected, with a coefficient of 0. The state must be evaluated again.
  void admit(const double* features, Novelty novelty);

  void require_spaces(const Spaces& spaces) const override;
  Outcome step(Environment& environment) override;

 private:
  const Kernel& action_kernel() const { return dictionary_.kernel().node().operands[1]; }
  void cache_point(const double* x);  // extends states_ and rows_ for a dictionary point
  void list_legal_actions(const ActionMask& legal);
  void evaluate_afterstates();
  void evaluate_pairs();

  Dictionary dictionary_;
  Matrix action_features_;
  Kernel state_kernel_;
  double action_variance_ = 0;    // the largest k(a, a)
  PackedPoints<double> states_;   // of the dictionary's points
  PackedPoints<double> actions_;  // x(0, a) for each action
  // A row for each action: k(a, aᵢ), or for each legal afterstate: its kernel row.
  Matrix rows_;
  Vector coefficients_, state_row_, weighted_row_;  // these and rows_ are padded

  Vector point_, values_;  // x(s, a); Q for each of legal_
  Matrix afterstates_;
  ActionMask allowed_;     // the actions that have an afterstate
  ActionMask listed_;      // the mask that legal_ was made from
  Indices legal_, slots_;  // slots_[a] is a's place in legal_, or −1
};

}  // namespace klrl
