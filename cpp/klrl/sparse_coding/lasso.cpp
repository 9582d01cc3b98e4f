#include "klrl/sparse_coding/lasso.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "klrl/linalg/vector_ops.hpp"
#include "klrl/sparse_coding/gram_solver.hpp"
#include "klrl/sparse_coding/working_set.hpp"
#include "klrl/support/memory.hpp"
#include "klrl/support/require.hpp"

namespace klrl {
namespace {

constexpr Index kMinWorkingSet = 100;
constexpr double kWorkingSetGrowth = 1.5;  // its size over the support's

// While columns outside the working set still want in, it is solved to this share of the gap.
constexpr double kInnerGapShare = 0.01;

Vector checked_lasso_start(ConstVectorRef start, Index features) {
  if (start.size() == 0) return Vector::Zero(features);
  require(start.size() == features, "the warm start has ", start.size(), " values for ", features,
          " columns");
  return start;
}

double lasso_penalty(double alpha, double n_samples) {
  require(alpha >= 0 && n_samples > 0, "the LASSO needs alpha ≥ 0 and at least one sample");
  return std::min(alpha * n_samples, std::numeric_limits<double>::max());
}

double lasso_target(double yty, const LassoOptions& options) {
  require(std::isfinite(yty), "|y|² overflows; rescale y");
  return options.tol * yty / 2;
}

// Solves on a working set, checks all columns against the true residual, and repeats.
class DesignSolver {
 public:
  DesignSolver(const Design& x, ConstVectorRef y, ConstVectorRef start, const LassoOptions& options)
      : x_(x),
        y_(y),
        options_(options),
        yty_(dot(y.data(), y.data(), y.size())),
        set_(x, options.interrupt) {
    require(y.size() == x.samples(), "y has ", y.size(), " values for ", x.samples(), " rows");
    whole_.coef = checked_lasso_start(start, x.features());
    whole_.correlations.setZero(x.features());
    choose_columns(support());
    measure();
  }

  LassoResult solve(double alpha) {
    const double penalty = lasso_penalty(alpha, x_.samples());
    const double target = lasso_target(yty_, options_);
    if (whole_.objective(penalty) > yty_ / 2) {  // a start worse than zeros
      whole_.coef.setZero();
      measure();
    }
    LassoProgress progress;
    Index iterations = 0;
    double gap;
    while ((gap = whole_.gap(penalty)) > target && iterations < options_.max_iterations &&
           !progress.stalled(whole_.objective(penalty), gap)) {
      const Index used = support(), violators = count_violators(penalty);
      const Index room = std::max<Index>(kMinWorkingSet, kWorkingSetGrowth * used);
      choose_columns(std::min(room, x_.features()));
      const bool last_round = used + violators < room || set_.size() == x_.features();
      LassoIterate part = restricted();
      iterations += solve_gram_lasso(
          set_.gram(), penalty, last_round ? target / 2 : kInnerGapShare * part.gap(penalty),
          options_.max_iterations - iterations, options_.interrupt, part);
      whole_.coef(set_.members()) = part.coef;
      measure();
    }
    return {whole_.coef, gap / x_.samples(), iterations, gap <= target};
  }

 private:
  Index support() const { return (whole_.coef.array() != 0).count(); }

  Index count_violators(double penalty) const {
    return (whole_.coef.array() == 0 && whole_.correlations.array().abs() > penalty).count();
  }

  // The support, and then the columns most correlated with the residual.
  void choose_columns(Index count) {
    const Vector rank = (whole_.coef.array() != 0).select(INFINITY, whole_.correlations.cwiseAbs());
    Indices order(x_.features());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::nth_element(order, order.begin() + count, [&](Index a, Index b) {
      return rank[a] > rank[b] || (rank[a] == rank[b] && a < b);
    });
    order.resize(count);
    set_.hold(order);
  }

  // The working set's own correlations round alike whichever way X is laid out.
  LassoIterate restricted() const {
    Vector correlations(set_.size());
    dot_each_row(set_.columns(), residual_.data(), correlations.data());
    return {whole_.coef(set_.members()), std::move(correlations), whole_.squared_residual};
  }

  void measure() {
    const Vector held = whole_.coef(set_.members());
    residual_ = y_;
    add_combination(-1, held.data(), set_.columns(), residual_.data());
    whole_.squared_residual = dot(residual_.data(), residual_.data(), residual_.size());
    if (x_.transposed) {
      dot_each_row(x_.values, residual_.data(), whole_.correlations.data());
    } else {
      whole_.correlations.setZero();
      add_combination(1, residual_.data(), x_.values, whole_.correlations.data());
    }
    require(all_finite(whole_.correlations.data(), x_.features()),
            "products of X and y overflow; rescale them");
  }

  const Design& x_;
  const ConstVectorRef y_;
  const LassoOptions& options_;
  const double yty_;
  WorkingSet set_;  // always holds the support
  LassoIterate whole_;
  Vector residual_;
};

}  // namespace

LassoResult lasso(const Design& x, ConstVectorRef y, double alpha, ConstVectorRef start,
                  const LassoOptions& options) {
  return DesignSolver(x, y, start, options).solve(alpha);
}

LassoResult lasso_gram(ConstMatrixRef gram, ConstVectorRef xty, double alpha, double yty,
                       double n_samples, ConstVectorRef start, const LassoOptions& options) {
  const Index p = xty.size();
  require(gram.rows() == p && gram.cols() == p, "gram must have shape (", p, ", ", p, ")");
  const double penalty = lasso_penalty(alpha, n_samples), target = lasso_target(yty, options);
  const LassoIterate zeros{Vector::Zero(p), xty, yty};
  LassoIterate iterate = move_iterate(gram, zeros, checked_lasso_start(start, p));
  if (!(iterate.objective(penalty) < zeros.objective(penalty))) iterate = zeros;
  const Index iterations = solve_gram_lasso(gram, penalty, target / 2, options.max_iterations,
                                            options.interrupt, iterate);
  const double gap = move_iterate(gram, zeros, iterate.coef).gap(penalty);
  return {std::move(iterate.coef), gap / n_samples, iterations, gap <= target};
}

std::vector<LassoResult> lasso_path(const Design& x, ConstVectorRef y, ConstVectorRef alphas,
                                    ConstVectorRef start, const LassoOptions& options) {
  require((alphas.array() >= 0).all(), "alphas must not be negative");
  require_memory(8.0 * alphas.size() * x.features(), "the path");
  Indices order(alphas.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](Index i) { return alphas[i]; });
  DesignSolver solver(x, y, start, options);
  std::vector<LassoResult> results(alphas.size());
  for (const Index i : order) results[i] = solver.solve(alphas[i]);
  return results;
}

}  // namespace klrl
