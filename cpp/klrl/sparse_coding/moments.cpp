#include "klrl/sparse_coding/moments.hpp"

#include <algorithm>
#include <numeric>

#include "klrl/linalg/vector_ops.hpp"
#include "klrl/sparse_coding/gram_solver.hpp"
#include "klrl/support/memory.hpp"

namespace klrl {

LassoMoments::LassoMoments(const CentredData& data)
    : weight(data.rows.weight()), means(data.columns->means()), target_means(data.target_means) {
  const Index p = means.size(), targets = data.targets.rows();
  require_memory(8.0 * p * (2 * p + targets), "the LASSO's Gram matrix");
  Indices all(p);
  std::iota(all.begin(), all.end(), 0);
  const auto set = data.columns->working_set();
  set->assign(all);
  gram.setZero(p, gram_stride(p));
  gram.leftCols(p) = set->gram();
  xty.resize(targets, p);
  set->correlate(data.targets, xty);
  yty.resize(targets);
  for (Index t = 0; t < targets; ++t) {
    yty[t] = squared_norm(data.targets.row(t).data(), data.targets.cols());
  }
}

void LassoMoments::merge(const LassoMoments& other) {
  const double share = other.weight / (weight + other.weight), cross = weight * share;
  const Vector shift = other.means - means, target_shift = other.target_means - target_means;
  const Index p = shift.size();
  for (Index j = 0; j < p; ++j) {
    gram.row(j).head(p) += other.gram.row(j).head(p) + cross * (shift[j] * shift.transpose());
  }
  for (Index t = 0; t < xty.rows(); ++t) {
    xty.row(t) += other.xty.row(t) + cross * target_shift[t] * shift.transpose();
  }
  yty += other.yty + cross * target_shift.cwiseAbs2();
  means += share * shift;
  target_means += share * target_shift;
  weight += other.weight;
}

std::unique_ptr<LassoSolver> LassoMoments::solver(Index target, ConstVectorRef start,
                                                  const LassoOptions& options) const {
  return std::make_unique<GramSolver>(gram.leftCols(gram.rows()), xty.row(target).transpose(),
                                      yty[target], weight, start, options);
}

bool moments_are_cheaper(const AnyDesign& x, Index targets, Index alphas) {
  // A solve on X takes a few passes over it. XᵀX takes a pass for each column, but as a dense
  // product many of those run in the time of one. To bound the memory, XᵀX must also be small, or
  // no larger than X or the result.
  constexpr Index kMinSolves = 8, kDenseColumnsPerSolve = 40, kSparseColumnsPerSolve = 8;
  constexpr Index kSmallDense = 1024, kSmallSparse = 128;
  const Index solves = targets * alphas, p = count_features(x);
  if (solves < kMinSolves || p == 0) return false;
  if (const auto* sparse = std::get_if<SparseDesign>(&x)) {
    return p <= kSparseColumnsPerSolve * solves &&
           p <= std::max({std::ssize(sparse->values) / p, kSmallSparse, targets});
  }
  return p <= kDenseColumnsPerSolve * solves &&
         p <= std::max({count_samples(x), kSmallDense, targets}) &&
         fits_in_memory(32.0 * count_samples(x) * p);  // they are formed from a copy of X
}

}  // namespace klrl
