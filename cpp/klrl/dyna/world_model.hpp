// What follows an action in a state, as learned functions. A discrete action is a one-hot row.
#pragma once

#include <optional>

#include "klrl/parts/kernel_stack.hpp"

namespace klrl {

// What is paid on reaching a state, and whether the episode ends there. One entry for each row.
struct Payoffs {
  Vector reward;         // if it goes on
  Vector ending;         // the chance that it ends
  Vector ending_reward;  // if it does

  Vector expected() const { return reward + ending.cwiseProduct(ending_reward - reward); }
};

struct WorldModel {
  KernelStack change;                 // [s, a] → s′ − s
  KernelStack reward;                 // [s′ − s, a, s′] → r
  std::optional<KernelStack> ending;  // s′ → the log odds of an ending, once one has been seen
  KernelStack ending_reward;          // [s′ − s, a, s′] → r
  std::optional<KernelStack> legal;   // s → near 1 for a legal action, and near 0 for another

  // Predictions stay within these: a row of least values over a row of greatest ones.
  Matrix state_range;   // 2 × d
  Matrix action_range;  // 2 × a
  Matrix reward_range;  // 2 × 2: a column for steps that go on, and one for endings

  // For each column, 0 or the period at which it wraps round, from its least value in
  // `state_range`.
  Vector periods;

  Index state_size() const { return state_range.cols(); }
  Index action_size() const { return action_range.cols(); }
  double work_per_step() const;  // in multiply-adds
  void require_consistent() const;

  // Neither is clipped or wrapped.
  Matrix next_states(ConstMatrixRef states, ConstMatrixRef actions) const;
  Payoffs payoffs(ConstMatrixRef states, ConstMatrixRef actions, ConstMatrixRef next) const;

  void clip(Payoffs& payoffs) const;
  void wrap(Matrix& states) const;

  // to − from, the short way round in each column that wraps.
  Matrix differences(ConstMatrixRef to, ConstMatrixRef from) const;
};

// Rows of [s, a], and of [s′ − s, a, s′].
Matrix change_inputs(ConstMatrixRef states, ConstMatrixRef actions);
Matrix reward_inputs(ConstMatrixRef states, ConstMatrixRef actions, ConstMatrixRef next);

// Keeps each row between the two rows of `range`.
void clip_rows(Matrix& rows, const Matrix& range);

}  // namespace klrl
