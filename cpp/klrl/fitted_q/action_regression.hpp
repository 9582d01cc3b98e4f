// GP regression on a buffer's state-action pairs, factored once for many sets of targets.
//
// The kernel is k(s, s′)·(1 − v + v·[a = a′]). Over whitened features ψ that is Q(s, a) = ψ(s)·wₐ,
// with shared weights w₀ ~ N(0, 1 − v) and wₐ ~ N(w₀, v). For noise σ², ρ = σ²/v, bₐ = Ψₐᵀyₐ and
// Pₐ = (ΨₐᵀΨₐ + ρI)⁻¹, eliminating each wₐ leaves
//   (σ²/(1 − v)·I + ρΣ(I − ρPₐ))·w₀ = ρΣPₐbₐ        wₐ = Pₐ(bₐ + ρw₀)
// so the cost is linear in the number of actions.
#pragma once

#include "klrl/dictionary/dictionary.hpp"
#include "klrl/parts/buffer.hpp"
#include "klrl/parts/kernel_function.hpp"

namespace klrl {

// All that a Bellman backup needs of Q: V = max Q over the legal actions, for each state, and the
// value of the action that was taken, for each transition.
using BufferValues = std::pair<Vector, Vector>;

class ActionRegression {
 public:
  // `inputs` are the buffer's scaled states.
  ActionRegression(Buffer buffer, const Dictionary& dictionary, ConstMatrixRef inputs, double noise,
                   double action_variance);

  // The posterior mean for one target per transition: a row for each wₐ, and then w₀.
  Matrix fit(ConstVectorRef targets) const;

  // Of a fit, or of any function with an output for each action.
  BufferValues values(const Matrix& weights) const;
  BufferValues values(const KernelFunction& function) const;

  // How many of the shared weights the data determine, and how many of all the actions' weights.
  std::pair<double, double> degrees_of_freedom() const;

 private:
  void group_by_state();
  void invert(const Dictionary& dictionary, ConstMatrixRef inputs);
  // `block(first, count)` gives Q (count × actions) for some states.
  template <class Block>
  BufferValues gather(double work, Block block) const;

  Buffer buffer_;
  Index size_;                          // m, the dictionary's
  double action_ridge_, shared_ridge_;  // ρ and σ²/(1 − v)
  // The distinct state-action pairs. State i owns pairs first_pair_[i] … first_pair_[i + 1] − 1.
  Indices first_pair_, pair_action_, pair_count_;
  Indices pair_of_;           // of each transition
  MatrixOf<float> features_;  // each iteration streams them, so their bytes set its speed
  std::vector<Matrix> action_inverses_;  // Pₐ (m × m)
  Matrix shared_inverse_;                // of the matrix that multiplies w₀
};

}  // namespace klrl
