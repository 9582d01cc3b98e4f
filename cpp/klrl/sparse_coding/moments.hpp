// XᵀX, Xᵀy and |y|² of centred data: all that the LASSO needs, shared by targets, alphas and folds.
#pragma once

#include "klrl/sparse_coding/columns.hpp"

namespace klrl {

struct LassoMoments {
  explicit LassoMoments(const CentredData& data);

  // Adds other rows, and moves the centre to the mean of all. Nothing is subtracted, so no digits
  // are lost.
  void merge(const LassoMoments& other);

  // These moments must outlive it.
  std::unique_ptr<LassoSolver> solver(Index target, ConstVectorRef start,
                                      const LassoOptions& options) const;

  double weight;
  Vector means, target_means;
  Matrix gram;  // p × p, in rows of gram_stride(p)
  Matrix xty;   // targets × p
  Vector yty;
};

// Whether solving for so many targets and alphas repays forming the moments of X.
bool moments_are_cheaper(const AnyDesign& x, Index targets, Index alphas);

}  // namespace klrl
