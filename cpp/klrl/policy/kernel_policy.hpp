// An immutable policy for continuous actions: a(x) = centre + ψ(x)·W.
#pragma once

#include "klrl/dictionary/dictionary.hpp"
#include "klrl/envs/actor.hpp"

namespace klrl {

class KernelPolicy {
 public:
  // `weights` (m × actions) are whitened; `centre` has one value an action.
  KernelPolicy(Dictionary dictionary, Matrix weights, Vector centre);
  explicit KernelPolicy(const State& state);
  State state() const;

  const Dictionary& dictionary() const { return dictionary_; }
  const Matrix& weights() const { return weights_; }
  const Vector& centre() const { return centre_; }

  void require_spaces(const Spaces& spaces) const;

  // Unclipped mean actions: for one observation, with `scratch` of padded(m) values, or for a
  // batch.
  void mean(const double* observation, double* scratch, double* action) const;
  Matrix mean(ConstMatrixRef observations) const;

 private:
  Dictionary dictionary_;
  Matrix weights_;
  Vector centre_;
  Matrix coefficients_;  // actions × m
};

class KernelPolicyActor : public Actor {
 public:
  explicit KernelPolicyActor(KernelPolicy policy);

  void require_spaces(const Spaces& spaces) const override { policy_.require_spaces(spaces); }
  Outcome step(Environment& environment) override;

 private:
  KernelPolicy policy_;
  Vector scratch_, action_;
};

}  // namespace klrl
