// The columns whose penalty factor is 0. A dual point must be orthogonal to them, so the duality
// gap is a bound only once they are fitted by least squares, with the other coefficients held.
#pragma once

#include "klrl/sparse_coding/active_set.hpp"
#include "klrl/sparse_coding/columns.hpp"

namespace klrl {

class FreeColumns {
 public:
  // For a problem given by its G, or by its columns, which must outlive this.
  FreeColumns(ConstMatrixRef gram, const LassoOptions& options);
  FreeColumns(const DesignColumns& x, const LassoOptions& options);

  const Indices& members() const { return members_; }

  // Each fits their entries of `coef` (p): given Xᵀr (p) and |y|², or given r (n), which it keeps
  // current.
  void fit(Vector& coef, const Vector& correlations, double yty);
  void fit_with_residual(Vector& coef, Vector& residual);

 private:
  FreeColumns(Index features, const LassoOptions& options);

  // Least squares from `origin`, which is over these columns alone. It ends when a round's gain is
  // lost in the rounding of `squares`.
  Vector least_squares(const LassoIterate& origin, double squares);

  Indices members_;
  const LassoPenalty no_penalty_;
  const Interrupt interrupt_;
  std::unique_ptr<WorkingSet> columns_;
  Matrix gram_;
  ActiveSet active_;
};

}  // namespace klrl
