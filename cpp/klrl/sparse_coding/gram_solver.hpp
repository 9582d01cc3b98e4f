// The LASSO given G = XᵀX:
//
//   minimise  wᵀGw/2 − wᵀXᵀy + Σ fⱼ·(l1·|wⱼ| + l2·wⱼ²/2)
//
// Coordinate descent finds a large support. Active-set rounds finish, since descent alone converges
// slowly when columns are nearly collinear.
#pragma once

#include "klrl/sparse_coding/active_set.hpp"
#include "klrl/sparse_coding/free_columns.hpp"

namespace klrl {

// Recomputes the rest of `iterate` from its coefficients, so that rounding does not build up.
void refresh_iterate(ConstMatrixRef gram, const LassoIterate& origin, LassoIterate& iterate);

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
  bool fit_free_columns();  // false if there are none

  const ConstMatrixRef gram_;
  const double weight_;
  const LassoOptions options_;
  const LassoIterate zeros_;
  LassoIterate iterate_;
  ActiveSet active_;
  FreeColumns free_;
};

// cᵀG⁺c for c = Xᵀy: the squared norm of y's projection on the span of X.
double spanned_squared_norm(ConstMatrixRef gram, ConstVectorRef xty, Interrupt interrupt);

}  // namespace klrl
