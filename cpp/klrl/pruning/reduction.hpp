// KOMP's first stage, and its error bound. Pivoted Cholesky splits the points into pivots P and the
// rest R. With U the pivots' factor, J its jitter and z = Ψ_R·W_R, a function with weights V on
// the pivots lies at a squared distance from f of
//   |U(W_P − V) + z|² − (W_P − V)ᵀJ(W_P − V) + (W_RᵀK_RR·W_R − |z|²).
// No inverse enters this, so it is as accurate on a singular K as on any other.
#pragma once

#include <optional>

#include "klrl/dictionary/pivoting.hpp"

namespace klrl {

class Reduction {
 public:
  // Pivots until what is left is rounding, or too little to matter beside `budget`.
  Reduction(const Kernel& kernel, ConstMatrixRef points, ConstMatrixRef weights, double budget,
            Interrupt interrupt);

  Index rank() const { return pivoting_.chosen(); }
  const Pivoting& pivoting() const { return pivoting_; }
  ConstMatrixRef upper() const { return upper_; }

  // The weights (rank × p) of f's projection on the pivots.
  const Matrix& projected_weights() const { return projected_; }

  // An upper bound on the squared distance from f to `approximation` (rank × p) on the pivots.
  double squared_distance(const Matrix& approximation);

 private:
  double bound_outside_span() const;
  double squared_norm_of_rest() const;

  const Kernel kernel_;
  const Interrupt interrupt_;
  Pivoting pivoting_;
  ScratchMatrix upper_;
  Vector weight_norms_;      // |Wᵢ|, in the order given
  double eigenvalue_bound_;  // at least the greatest eigenvalue of Σ WᵢᵀWᵢ/|Wᵢ|
  ScratchMatrix weights_;    // in the order of pivoting_
  Matrix rest_features_, projected_;
  Vector rest_norm_bounds_;  // Σ_R |Wᵢₚ|·√k(xᵢ, xᵢ) for each output
  std::optional<double> rest_squared_norm_;
};

}  // namespace klrl
