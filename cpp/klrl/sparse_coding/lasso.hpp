// Minimises |y − Xw − b|²/(2n) + alpha·Σ fⱼ·(l1_ratio·|wⱼ| + (1 − l1_ratio)·wⱼ²/2) until the
// duality gap is at most tol·|y|²/(2n), and at most √tol of the objective. With weights, the
// squares are weighted and n is their sum. With an intercept b, |y| is that of the centred y.
#pragma once

#include "klrl/sparse_coding/design.hpp"
#include "klrl/sparse_coding/objective.hpp"

namespace klrl {

// In each form, `start` (p) is a warm start, or empty for zeros. lasso_paths() gives the intercept.
LassoResult lasso(const Design& x, ConstVectorRef y, double alpha, ConstVectorRef start = Vector(),
                  const LassoOptions& options = {});

// From gram = XᵀX (p × p, both triangles; it may be singular), xty = Xᵀy (p) and yty = |y|².
LassoResult lasso_gram(ConstMatrixRef gram, ConstVectorRef xty, double alpha, double yty,
                       double n_samples, ConstVectorRef start = Vector(),
                       const LassoOptions& options = {});

// Entry a·targets + t is for alpha a and target t.
struct LassoPaths {
  Matrix coefs;  // a row each
  std::vector<double> intercepts, gaps;
  Indices iterations;
  std::vector<int> converged;
};

// For each row of y (targets × n) and each of `alphas`, which are solved from the largest down,
// each from the last. `weights` (n) and `starts` (targets × p) may be empty. Targets share the
// threads.
LassoPaths lasso_paths(const AnyDesign& x, ConstMatrixRef y, ConstVectorRef weights,
                       const std::vector<double>& alphas, ConstMatrixRef starts,
                       const LassoOptions& options);

// The least alpha·l1_ratio at which every target's coefficients are zero, but for the free columns.
double largest_lasso_alpha(const AnyDesign& x, ConstMatrixRef y, ConstVectorRef weights,
                           const LassoOptions& options);

}  // namespace klrl
