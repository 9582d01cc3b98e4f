// How widely to explore. σ follows the data, so it needs no schedule in the actions' units. While
// rewards say nothing about the state, most batches search with wide, slowly varying noise.
#pragma once

#include "klrl/policy/natural_gradient.hpp"
#include "klrl/policy/roll_out.hpp"

namespace klrl {

// The actions' bounds, and the scales that follow from them.
struct ActionRange {
  ActionRange(Vector low, Vector high);

  Matrix clip(Matrix actions) const;

  Vector low, high;
  Vector centre;
  Vector unit;    // half the range; 1 where that is infinite or 0
  Vector widest;  // the greatest σ
};

// Whether a batch has anything to teach about states: it holds a termination, or its rewards
// are more than a constant and a cost of the actions.
bool is_informative(const Batch& batch, const ActionRange& range);

// σ at the start: wide for a policy that is still 0, else a share of its own actions' spread.
Vector starting_sigma(const KernelPolicy& policy, const ActionRange& range);

class Exploration {
 public:
  explicit Exploration(const Vector& sigma);
  Exploration(const State& state, Index action_size);
  State state() const;

  const Vector& sigma() const { return sigma_; }
  bool searching() const;
  Noise noise() const;

  // Takes note of a finished batch, and returns whether σ should adapt to it.
  bool observe(bool informative, double mean_reward);

  // log σ takes a natural gradient step, against an entropy `bonus`. The `slopes` of the policy's
  // recent steps hold it up while those make progress, and it stays above `floor` so that they can.
  void adapt(const Samples& samples, const Vector& slopes, const Vector& floor, double bonus,
             const ActionRange& range);

 private:
  Index search_length() const;
  double search_correlation() const;

  Vector sigma_, first_sigma_;
  double correlation_ = 0;
  Index blank_batches_ = 0;  // since the last informative one
  bool informed_ = false;
};

}  // namespace klrl
