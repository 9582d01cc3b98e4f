#include "klrl/sparse_coding/lasso.hpp"

#include <algorithm>
#include <numeric>
#include <optional>

#include "klrl/sparse_coding/design_solver.hpp"
#include "klrl/sparse_coding/gram_solver.hpp"
#include "klrl/sparse_coding/moments.hpp"
#include "klrl/support/memory.hpp"
#include "klrl/support/require.hpp"
#include "klrl/support/thread_pool.hpp"

namespace klrl {

LassoResult lasso(const Design& x, ConstVectorRef y, double alpha, ConstVectorRef start,
                  const LassoOptions& options) {
  const AnyDesign design = x;
  const CentredData data(design, Matrix::Map(y.data(), 1, y.size()), Vector(), options);
  return design_solver(data, 0, start, options)->solve(alpha);
}

LassoResult lasso_gram(ConstMatrixRef gram, ConstVectorRef xty, double alpha, double yty,
                       double n_samples, ConstVectorRef start, const LassoOptions& options) {
  return GramSolver(gram, xty, yty, n_samples, start, options).solve(alpha);
}

LassoPaths lasso_paths(const AnyDesign& x, ConstMatrixRef y, ConstVectorRef weights,
                       const std::vector<double>& alphas, ConstMatrixRef starts,
                       const LassoOptions& options) {
  const Index targets = y.rows(), p = count_features(x), count = std::ssize(alphas) * targets;
  require(std::ranges::all_of(alphas, [](double alpha) { return alpha >= 0; }),
          "alphas must not be negative");
  require(starts.size() == 0 || starts.rows() == targets, "the warm start has ", starts.rows(),
          " targets, and y has ", targets);
  require_memory(8.0 * count * p + 8.0 * y.size(), "the coefficients");
  Indices order(alphas.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](Index a) { return alphas[a]; });

  const CentredData data(x, y, weights, options);
  std::optional<LassoMoments> moments;
  if (moments_are_cheaper(x, targets, std::ssize(alphas))) moments.emplace(data);
  LassoPaths paths{Matrix(count, p), std::vector<double>(count), std::vector<double>(count),
                   Indices(count), std::vector<int>(count)};
  const auto solve_target = [&](Index t) {
    const auto start = Vector::Map(starts.data() + (starts.size() ? t * starts.outerStride() : 0),
                                   starts.size() ? starts.cols() : 0);
    const auto solver =
        moments ? moments->solver(t, start, options) : design_solver(data, t, start, options);
    for (const Index a : order) {
      if (options.interrupt == Interrupt::kPoll) check_interrupt();
      const LassoResult result = solver->solve(alphas[a]);
      const Index entry = a * targets + t;
      paths.coefs.row(entry) = result.coef;
      paths.intercepts[entry] = data.target_means[t] - data.columns->means().dot(result.coef);
      paths.gaps[entry] = result.gap;
      paths.iterations[entry] = result.iterations;
      paths.converged[entry] = result.converged;
    }
  };
  parallel_for(targets, kWorkPerMove * count * p * y.cols(), solve_target, options.interrupt);
  return paths;
}

double largest_lasso_alpha(const AnyDesign& x, ConstMatrixRef y, ConstVectorRef weights,
                           const LassoOptions& options) {
  const CentredData data(x, y, weights, options);
  const LassoPenalty penalty(0, 1, options);
  FreeColumns free(*data.columns, options);
  Vector correlations(count_features(x));
  double largest = 0;
  for (Index t = 0; t < y.rows(); ++t) {
    if (options.interrupt == Interrupt::kPoll) check_interrupt();
    Vector coef = Vector::Zero(correlations.size()), residual = data.targets.row(t);
    free.fit_with_residual(coef, residual);
    data.columns->correlate(residual, correlations);
    largest = std::max(largest, penalty.largest_score(correlations));
  }
  return largest / data.rows.weight();
}

}  // namespace klrl
