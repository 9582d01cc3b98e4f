// Minimises |y − Xw|²/2 + penalty·|w|₁ given G = XᵀX. Coordinate descent finds the support, and
// active-set steps finish, since descent alone crawls when columns are nearly collinear.
#pragma once

#include <cmath>

#include "klrl/support/interrupt.hpp"
#include "klrl/support/types.hpp"

namespace klrl {

// A point w, with what the solver needs to know of its residual r = y − Xw.
struct LassoIterate {
  Vector coef;              // w
  Vector correlations;      // Xᵀr
  double squared_residual;  // |r|²

  double objective(double penalty) const;
  double gap(double penalty) const;  // to the dual point r·min(1, penalty/|Xᵀr|∞)
};

// The coefficient that minimises the objective with the others held.
inline double best_coordinate(double coef, double correlation, double squared_norm,
                              double penalty) {
  const double pull = correlation + squared_norm * coef, excess = std::abs(pull) - penalty;
  return excess > 0 && squared_norm > 0 ? std::copysign(excess, pull) / squared_norm : 0;
}

// Tells when rounding has ended progress: neither the objective nor the gap falls any more.
class LassoProgress {
 public:
  bool stalled(double objective, double gap);

 private:
  double objective_ = INFINITY, gap_ = INFINITY;
  int idle_ = 0;
};

// Improves `iterate` until its gap is at most `target`, progress ends or the iterations run out.
// Returns how many it took.
Index solve_gram_lasso(ConstMatrixRef gram, double penalty, double target, Index max_iterations,
                       Interrupt interrupt, LassoIterate& iterate);

// The iterate at `coef`, given another of the same problem.
LassoIterate move_iterate(ConstMatrixRef gram, const LassoIterate& from, const Vector& coef);

// cᵀG⁺c for c = Xᵀy: the squared norm of y's projection on the span of X.
double spanned_squared_norm(ConstMatrixRef gram, ConstVectorRef xty, Interrupt interrupt);

}  // namespace klrl
