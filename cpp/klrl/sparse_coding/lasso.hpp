// Minimises |y − Xw|²/(2n) + alpha·|w|₁ until the duality gap is at most tol·|y|²/(2n), and
// at most √tol of the objective.
#pragma once

#include "klrl/support/interrupt.hpp"
#include "klrl/support/types.hpp"

namespace klrl {

struct LassoOptions {
  double tol = 1e-8;
  Index max_iterations = 100'000;  // sweeps and active-set steps together
  Interrupt interrupt = Interrupt::kDefer;
};

struct LassoResult {
  Vector coef;
  double gap;  // bounds how far the objective is above its minimum
  Index iterations;
  bool converged;
};

// X (n × p), or its transpose, which is how a column-major X looks.
struct Design {
  ConstMatrixRef values;
  bool transposed = false;

  Index samples() const { return transposed ? values.cols() : values.rows(); }
  Index features() const { return transposed ? values.rows() : values.cols(); }
};

// In each form, `start` (p) is a warm start, or empty for zeros.
LassoResult lasso(const Design& x, ConstVectorRef y, double alpha, ConstVectorRef start = Vector(),
                  const LassoOptions& options = {});

// From gram = XᵀX (p × p, both triangles; it may be singular), xty = Xᵀy (p) and yty = |y|².
LassoResult lasso_gram(ConstMatrixRef gram, ConstVectorRef xty, double alpha, double yty,
                       double n_samples, ConstVectorRef start = Vector(),
                       const LassoOptions& options = {});

// A result for each of `alphas`. They are solved from the largest down, each from the last.
std::vector<LassoResult> lasso_path(const Design& x, ConstVectorRef y, ConstVectorRef alphas,
                                    ConstVectorRef start = Vector(),
                                    const LassoOptions& options = {});

}  // namespace klrl
