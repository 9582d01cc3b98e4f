// The actor: a kernel policy, and its natural gradient steps. In whitened features the Fisher
// matrix of a Gaussian policy is F = E[ψψᵀ] for every action, so one factorisation serves them all.
#pragma once

#include "klrl/policy/kernel_policy.hpp"

namespace klrl {

// n explored steps.
struct Samples {
  Matrix states;      // n × d
  Matrix noise;       // n × actions: the raw sample, in units of σ
  Matrix pull;        // n × actions: a wanted change of the mean; 0 where that is within bounds
  Vector advantages;  // standardised
};

struct StepSize {
  double typical;  // the root-mean-square move of the mean over the samples, in units of σ
  double peak;     // no point of the dictionary moves more than this many times as far
};

class NaturalGradient {
 public:
  explicit NaturalGradient(KernelPolicy policy);
  explicit NaturalGradient(const State& state);
  State state() const;

  const KernelPolicy& policy() const { return policy_; }

  // Grows the dictionary up to `max_size`, and moves the mean along u = (F + ridge)⁻¹E[ψ·Â·ε].
  // Returns each action's slope of the advantage, per σ, along the
  // recent steps: positive while they make progress, and negative once they overshoot.
  Vector step(const Samples& samples, const Vector& sigma, StepSize size, Index max_size);

  // Refits the policy on a new dictionary over `states`, by least squares. Changes nothing, and
  // returns false, if that would move the mean by much against σ.
  bool refit(const Kernel& kernel, ConstMatrixRef states, const Vector& sigma, Index max_size);

 private:
  KernelPolicy policy_;
  Matrix fisher_;  // m × m: a fading sum over batches, of total weight `fisher_weight_`
  Matrix path_;    // m × actions: a fading sum of unit steps
  double fisher_weight_ = 0;
};

}  // namespace klrl
