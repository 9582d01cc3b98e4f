// GP regression on a replay's state-action pairs, factored once for many sets of targets.
//
// The kernel is k(s, s′)·(1 − v + v·[a = a′]). Over whitened features ψ that is Q(s, a) = ψ(s)·wₐ,
// with shared weights w₀ ~ N(0, 1 − v) and wₐ ~ N(w₀, v). For noise σ², ρ = σ²/v, bₐ = Ψₐᵀyₐ and
// Pₐ = (ΨₐᵀΨₐ + ρI)⁻¹, eliminating each wₐ leaves
//   (σ²/(1 − v)·I + ρΣ(I − ρPₐ))·w₀ = ρΣPₐbₐ        wₐ = Pₐ(bₐ + ρw₀)
// so the cost is linear in the number of actions.
#pragma once

#include "klrl/dictionary/dictionary.hpp"
#include "klrl/fitted_q/backup.hpp"

namespace klrl {

// Q(s, a) = offset + unit·ψ(s)·actions[a]. The unit keeps the weights within single precision.
struct QWeights {
  Matrix actions;  // wₐ, actions × m
  Vector shared;   // w₀
  double offset, unit;
};

class ActionRegression {
 public:
  // `inputs` are the replay's scaled states. The replay and its visits must outlive this.
  ActionRegression(const Replay& replay, const Visits& visits, const Dictionary& dictionary,
                   ConstMatrixRef inputs, double noise, double action_variance);

  // The posterior mean for one target per transition, under a prior mean of `offset`.
  QWeights fit(const Vector& targets, double offset, double unit) const;

  void evaluate(const QWeights& weights, ReplayValues& out) const;

  // One step of MacKay's evidence maximisation: the residuals' variance over the weights'. It is
  // not finite if the targets are constant.
  double estimate_noise(const Vector& targets, const QWeights& weights,
                        const ReplayValues& values) const;

 private:
  void accumulate(ConstMatrixRef features, Index first_state);
  void invert();

  const Replay& replay_;
  const Visits& visits_;
  Index size_;
  double action_ridge_, shared_ridge_;
  MatrixOf<float> features_;  // each iteration streams them, so their bytes set its speed
  std::vector<Matrix> action_inverses_;
  Matrix shared_inverse_;
};

}  // namespace klrl
