#include "klrl/sparse_coding/gram_solver.hpp"

#include <algorithm>
#include <cmath>

#include "klrl/linalg/dense.hpp"
#include "klrl/linalg/scratch.hpp"
#include "klrl/support/memory.hpp"
#include "klrl/support/require.hpp"

namespace klrl {
namespace {

// Descent gets kMinSweeps, and one more for every kSupportPerSweep coefficients in use: about what
// factorising their Gram matrix would cost.
constexpr Index kMinSweeps = 10;
constexpr Index kSupportPerSweep = 16;

// A support up to this size is found sooner by active-set rounds alone. A larger one needs descent
// only if there is no factor to update, or if there are many violators.
constexpr Index kSmallSupport = 64;

const ConstMatrixRef& checked_gram(const ConstMatrixRef& gram, Index p) {
  require(gram.rows() == p && gram.cols() == p, "gram must have shape (", p, ", ", p, ")");
  return gram;
}

void sweep_gram(ConstMatrixRef gram, const LassoPenalty penalty, LassoIterate& iterate) {
  Vector &w = iterate.coef, &g = iterate.correlations;
  for (Index j = 0; j < w.size(); ++j) {
    if (w[j] == 0 && !penalty[j].violates(g[j])) continue;
    const double curvature = gram(j, j), best = penalty[j].best_coordinate(w[j], g[j], curvature);
    const double change = best - w[j];
    if (change == 0) continue;
    w[j] = best;
    iterate.squared_residual += change * (change * curvature - 2 * g[j]);
    axpy(-change, gram.row(j).data(), g.data(), g.size());
  }
}

}  // namespace

void refresh_iterate(ConstMatrixRef gram, const LassoIterate& origin, LassoIterate& iterate) {
  const auto change = iterate.coef - origin.coef;
  iterate.correlations = origin.correlations;
  add_combination(
      gram.rows(), [&](Index j) { return -change[j]; }, [&](Index j) { return gram.row(j).data(); },
      iterate.correlations.data(), gram.cols());
  iterate.squared_residual =
      origin.squared_residual - change.dot(origin.correlations + iterate.correlations);
}

Index solve_gram_lasso(ConstMatrixRef gram, const LassoIterate& origin, const LassoPenalty& penalty,
                       double tolerance, Index max_iterations, Interrupt interrupt,
                       ActiveSet& active, LassoIterate& iterate) {
  for (Index j = 0; j < gram.rows(); ++j) {  // a zero column has no pivot
    if (iterate.coef[j] != 0 && !(gram(j, j) > 0)) iterate.coef[j] = 0;
  }
  Index iterations = 0;
  double gap = iterate.gap(penalty);
  bool descended = false;
  const auto unfinished = [&] { return gap > tolerance && iterations < max_iterations; };
  const auto descend = [&] {
    for (Index sweeps = 0;
         unfinished() && sweeps < kMinSweeps + iterate.support() / kSupportPerSweep;
         ++sweeps, ++iterations) {
      if (interrupt == Interrupt::kPoll) check_interrupt();
      sweep_gram(gram, penalty, iterate);
      gap = iterate.gap(penalty);
    }
    refresh_iterate(gram, origin, iterate);
    gap = iterate.gap(penalty);
    descended = true;
  };
  const auto match_support = [&] {
    return unfinished() && active.match_support(gram, iterate, penalty, interrupt);
  };

  const Index support_size = iterate.support();
  if (unfinished() && support_size > kSmallSupport && !active.is_near(iterate, penalty)) descend();
  if (!match_support()) return iterations;
  if (support_size == 0) active.add_violators(gram, iterate, penalty);
  LassoProgress progress;
  Vector best = iterate.coef;
  for (double best_objective = iterate.objective(penalty), best_gap = gap;;) {
    active.minimize(iterate, penalty, interrupt);
    ++iterations;
    refresh_iterate(gram, origin, iterate);
    if ((gap = iterate.gap(penalty)) <= tolerance) return iterations;
    const double objective = iterate.objective(penalty);
    if (objective <= best_objective || gap < best_gap) {
      best = iterate.coef, best_objective = objective, best_gap = gap;
    }
    if (iterations == max_iterations || progress.stalled(objective, gap)) break;
    if (!descended && active.size() > kSmallSupport &&
        2 * iterate.count_violators(penalty) > active.size()) {
      descend();
      if (!match_support()) return iterations;
    } else {
      active.add_violators(gram, iterate, penalty);
    }
  }
  iterate.coef = std::move(best);
  refresh_iterate(gram, origin, iterate);
  return iterations;
}

GramSolver::GramSolver(ConstMatrixRef gram, ConstVectorRef xty, double yty, double weight,
                       ConstVectorRef start, const LassoOptions& options)
    : gram_(gram),
      weight_(weight),
      options_(options),
      zeros_{Vector::Zero(xty.size()), xty, yty},
      free_(checked_gram(gram, xty.size()), options) {
  iterate_.coef = feasible_start(start, xty.size(), options);
  refresh_iterate(gram_, zeros_, iterate_);
}

LassoResult GramSolver::solve(double alpha) {
  const LassoPenalty penalty(alpha, weight_, options_);
  const double tolerance = gap_tolerance(zeros_.squared_residual, options_);
  if (!(iterate_.objective(penalty) < zeros_.squared_residual / 2)) iterate_ = zeros_;
  fit_free_columns();
  Index iterations = 0;
  LassoProgress progress;
  for (double goal = tolerance;;) {
    iterations +=
        solve_gram_lasso(gram_, zeros_, penalty, goal / 2, options_.max_iterations - iterations,
                         options_.interrupt, active_, iterate_);
    double gap = iterate_.gap(penalty);
    const bool reached = gap <= goal;
    if (fit_free_columns()) gap = iterate_.gap(penalty);
    const double objective = iterate_.objective(penalty);
    goal = strict_gap_tolerance(tolerance, objective, options_);
    if (!(reached && gap > goal) || progress.stalled(objective, gap)) {
      return {iterate_.coef, gap / weight_, iterations, gap <= tolerance};
    }
  }
}

bool GramSolver::fit_free_columns() {
  if (free_.members().empty()) return false;
  free_.fit(iterate_.coef, iterate_.correlations, zeros_.squared_residual);
  refresh_iterate(gram_, zeros_, iterate_);
  return true;
}

double spanned_squared_norm(ConstMatrixRef gram, ConstVectorRef xty, Interrupt interrupt) {
  constexpr double kFirstRidge = 1e-13;  // relative to G's diagonal
  const Index p = xty.size();
  checked_gram(gram, p);
  require_memory(16.0 * p * p, "finding yty");
  Vector ridge = kFirstRidge * (gram.diagonal().array() > 0).select(gram.diagonal(), 1);
  ScratchMatrix upper(p, p);
  for (double share = kFirstRidge;; share *= 10, ridge *= 10) {
    require(share < 1, "gram must be symmetric and positive semidefinite, as XᵀX is");
    upper.noalias() = gram;
    upper.diagonal() += ridge;
    if (cholesky(upper, interrupt)) break;
  }
  CholeskyFactor factor;
  factor.extend(upper);
  // c ← G(G + ridge)⁻¹c removes what lies outside G's range, which the ridge would magnify.
  constexpr int kFilterRounds = 4;
  Vector spanned = padded_copy(xty);
  for (int round = 0; round < kFilterRounds; ++round) {
    Vector solved = spanned;
    factor.solve_lower(solved.data());
    factor.solve_lower_transposed(solved.data());
    spanned.head(p) -= ridge.cwiseProduct(solved.head(p));
  }
  factor.solve_lower(spanned.data());
  return squared_norm(spanned.data(), p);
}

}  // namespace klrl
