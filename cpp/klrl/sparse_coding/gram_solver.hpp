// The LASSO given G = XᵀX:
//
//   minimise  wᵀGw/2 − wᵀXᵀy + l1·|w|₁ + l2·|w|²/2
//
// Coordinate descent finds a large support. Active-set rounds finish, since descent alone converges
// slowly when columns are nearly collinear.
#pragma once

#include "klrl/sparse_coding/active_set.hpp"

namespace klrl {

// Improves `iterate` until its gap is at most `tolerance`, progress ends or the iterations run out,
// and returns how many it took. Correlations are recomputed from `origin`, another iterate of the
// same problem. `active` carries a factor from one call to the next.
Index solve_gram_lasso(ConstMatrixRef gram, const LassoIterate& origin, const LassoPenalty& penalty,
                       double tolerance, Index max_iterations, Interrupt interrupt,
                       ActiveSet& active, LassoIterate& iterate);

// A whole problem from G (p × p, both triangles), Xᵀy, |y|² and the rows' total weight.
class GramSolver final : public LassoSolver {
 public:
  GramSolver(ConstMatrixRef gram, ConstVectorRef xty, double yty, double weight,
             ConstVectorRef start, const LassoOptions& options);
  LassoResult solve(double alpha) override;

 private:
  const ConstMatrixRef gram_;
  const double weight_;
  const LassoOptions options_;
  const LassoIterate zeros_;
  LassoIterate iterate_;
  ActiveSet active_;
};

// cᵀG⁺c for c = Xᵀy: the squared norm of y's projection on the span of X.
double spanned_squared_norm(ConstMatrixRef gram, ConstVectorRef xty, Interrupt interrupt);

}  // namespace klrl
