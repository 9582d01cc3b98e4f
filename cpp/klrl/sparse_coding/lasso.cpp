#include "klrl/sparse_coding/lasso.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "klrl/linalg/vector_ops.hpp"
#include "klrl/sparse_coding/gram_solver.hpp"
#include "klrl/sparse_coding/working_set.hpp"
#include "klrl/support/memory.hpp"
#include "klrl/support/require.hpp"
#include "klrl/support/thread_pool.hpp"

namespace klrl {
namespace {

// A working set holds the support and the columns whose correlation is near the penalty. It is at
// most kWorkingSetGrowth times the support's size, or kMinWorkingSet.
constexpr Index kMinWorkingSet = 100, kWorkingSetGrowth = 2;
constexpr double kNearPenalty = 0.9;

// A working set's gap is cut to this share, or further as fewer columns want in.
constexpr double kInnerGapShare = 0.3;

// Once so few want in, as a share of the support, the set's Gram matrix will serve to the end.
constexpr double kSettledShare = 0.25;

// Sweeping over one column takes as long as this many entries of the Gram matrix. Wider registers
// speed up only the latter, since a sweep waits for memory.
constexpr double kGramEntriesPerSweep = 1.5 * simd::kLanes<double>;

constexpr Index kColumnsPerTask = 128;

// A NaN or infinity in X shows in Xᵀr, which saves checking X in a pass of its own.
void require_finite_design(bool finite) {
  require(finite, "X must be finite, and small enough that its products with y do not overflow");
}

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

// One large column can make |y|² dwarf the objective, and a gap of tol·|y|²/2 then hides all the
// others. So the gap must also be within √tol of the objective, as far as rounding lets it.
double strict_target(double target, double objective, const LassoOptions& options) {
  constexpr double kLeastShare = 1e-20;
  return std::clamp(std::sqrt(options.tol) * objective, kLeastShare * target, target);
}

// y += scale·x, and then y·z, in one pass over y.
double axpy_then_dot(double scale, const double* x, double* y, const double* z, Index n) {
  constexpr Index kLanes = simd::kLanes<double>, kChains = 4, kValuesAhead = 256;
  simd::Packet<double> sums[kChains];
  simd::clear(sums);
  Index i = 0;
  while (i + kChains * kLanes <= n) {
    for (auto& sum : sums) {
      const auto updated = simd::load(y + i) + scale * simd::load(x + i);
      simd::store(y + i, updated);
      if (simd::kWide) __builtin_prefetch(z + i + kValuesAhead, 0, 2);
      sum += updated * simd::load(z + i);
      i += kLanes;
    }
  }
  axpy(scale, x + i, y + i, n - i);
  return simd::sum<double>((sums[0] + sums[1]) + (sums[2] + sums[3])) + dot(y + i, z + i, n - i);
}

// Solves on a working set, checks all columns against the true residual, and repeats.
class DesignSolver {
 public:
  DesignSolver(const Design& x, ConstVectorRef y, ConstVectorRef start, const LassoOptions& options)
      : x_(x),
        y_(y),
        options_(options),
        yty_(squared_norm(y.data(), y.size())),
        set_(x, options.interrupt) {
    require(y.size() == x.samples(), "y has ", y.size(), " values for ", x.samples(), " rows");
    whole_.coef = checked_lasso_start(start, x.features());
    whole_.correlations.setZero(x.features());
    choose_columns(support());
    compute_residual();
    measure();
    for (Index i = 0; i < y.size() && !x.transposed; ++i) {  // the rows that the pass skipped
      if (residual_[i] == 0)
        require_finite_design(all_finite(x.values.row(i).data(), x.features()));
    }
  }

  LassoResult solve(double alpha) {
    const double penalty = lasso_penalty(alpha, x_.samples());
    const double target = lasso_target(yty_, options_);
    if (whole_.objective(penalty) > yty_ / 2) {  // a start worse than zeros
      whole_.coef.setZero();
      compute_residual();
      measure();
    }
    LassoProgress progress;
    Index iterations = 0;
    double gap;
    const auto goal = [&] { return strict_target(target, whole_.objective(penalty), options_); };
    while ((gap = whole_.gap(penalty)) > goal() && iterations < options_.max_iterations &&
           !progress.stalled(whole_.objective(penalty), gap)) {
      iterations += improve(penalty, goal(), options_.max_iterations - iterations);
      measure();
    }
    return {whole_.coef, gap / x_.samples(), iterations, gap <= target};
  }

 private:
  Index support() const { return (whole_.coef.array() != 0).count(); }

  // Outside the support.
  Index count_correlated(double least) const {
    return (whole_.coef.array() == 0 && whole_.correlations.array().abs() > least).count();
  }

  Index working_set_size(Index used, double penalty) const {
    if (x_.features() <= kMinWorkingSet) return x_.features();
    return std::min(used + count_correlated(kNearPenalty * penalty),
                    std::max(kMinWorkingSet, kWorkingSetGrowth * used));
  }

  // Solves on a fresh working set, and returns the iterations taken.
  Index improve(double penalty, double target, Index max_iterations) {
    const Index p = x_.features(), used = support(), violators = count_correlated(penalty);
    choose_columns(working_set_size(used, penalty));
    LassoIterate part{whole_.coef(set_.members()), whole_.correlations(set_.members()),
                      whole_.squared_residual};
    const double unsettled = p <= kMinWorkingSet ? 0 : violators / (used + 1.0);
    const double goal =
        std::max(target / 2, std::min(kInnerGapShare, unsettled * unsettled) * part.gap(penalty));
    const bool last_round = goal == target / 2;
    Index iterations = 0;
    const double horizon = unsettled < kSettledShare ? target / 2 : goal;
    const bool reached =
        descend(part, penalty, goal, horizon, last_round, max_iterations, iterations);
    if (!reached) {
      part = restricted(std::move(part.coef));
      iterations += solve_gram_lasso(set_.gram(), penalty, horizon, max_iterations - iterations,
                                     options_.interrupt, part);
    }
    whole_.coef(set_.members()) = part.coef;
    if (last_round || !reached) compute_residual();  // otherwise the sweeps have kept it
    return iterations;
  }

  // Coordinate descent on the columns themselves. False once the rest of their Gram matrix looks
  // cheaper than going on to a gap of `horizon`. The sweeps of earlier rounds count too, so a long
  // path does buy it.
  bool descend(LassoIterate& part, double penalty, double goal, double horizon, bool verify,
               Index max_sweeps, Index& sweeps) {
    const double cost = kGramEntriesPerSweep * set_.size(), price = set_.missing_gram_entries();
    double gap = part.gap(penalty);
    for (; gap > goal && sweeps < max_sweeps; ++sweeps) {
      // A hopeful count of the sweeps left.
      const double needed = std::fmax(std::log(gap / horizon) / rate_ / 2, sweeps < 4 ? 2 : 0);
      if (spent_ / 2 + needed * cost >= price) {
        spent_ = 0;
        return false;
      }
      const double before = std::exchange(gap, sweep(part, penalty));
      if (sweeps >= 3 && gap < before) rate_ = std::log(before / gap);
      if (verify && gap <= goal) gap = (part = restricted(std::move(part.coef))).gap(penalty);
      spent_ += cost;
    }
    return true;
  }

  // Returns the gap as it looked on the way, which lags the true one and costs no pass of its own.
  double sweep(LassoIterate& part, double penalty) {
    if (options_.interrupt == Interrupt::kPoll) check_interrupt();
    const Index n = residual_.size();
    double change = 0;  // of the previous coefficient, and not yet in the residual
    for (Index j = 0; j < set_.size(); ++j) {
      part.correlations[j] = change == 0 ? dot(set_.column(j), residual_.data(), n)
                                         : axpy_then_dot(-change, set_.column(j - 1),
                                                         residual_.data(), set_.column(j), n);
      const double old = part.coef[j];
      part.coef[j] = best_coordinate(old, part.correlations[j], set_.squared_norms()[j], penalty);
      change = part.coef[j] - old;
    }
    axpy(-change, set_.column(set_.size() - 1), residual_.data(), n);
    return part.gap(penalty);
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
  LassoIterate restricted(Vector coef) const {
    Vector correlations(set_.size());
    dot_each(
        set_.size(), [&](Index j) { return set_.column(j); }, residual_.data(), residual_.size(),
        correlations.data());
    return {std::move(coef), std::move(correlations), squared_residual()};
  }

  double squared_residual() const { return squared_norm(residual_.data(), residual_.size()); }

  void compute_residual() {
    residual_ = y_;
    add_combination(
        set_.size(), [&](Index j) { return -whole_.coef[set_.members()[j]]; },
        [&](Index j) { return set_.column(j); }, residual_.data(), residual_.size());
  }

  // The pass over X that brings whole_ up to date with the residual.
  void measure() {
    whole_.squared_residual = squared_residual();
    const Index p = x_.features(), span = x_.transposed ? kColumnsPerTask : 16 * kColumnsPerTask;
    parallel_for(
        ceil_div(p, span), 2.0 * x_.values.size(),
        [&](Index task) {
          const Index first = task * span, count = std::min(span, p - first);
          double* const out = &whole_.correlations[first];
          if (x_.transposed)
            return dot_each_row(x_.values.middleRows(first, count), residual_.data(), out);
          std::fill_n(out, count, 0.0);
          add_combination(1, residual_.data(), x_.values.middleCols(first, count), out);
        },
        options_.interrupt);
    require_finite_design(all_finite(whole_.correlations.data(), p));
  }

  const Design& x_;
  const ConstVectorRef y_;
  const LassoOptions& options_;
  const double yty_;
  WorkingSet set_;  // always holds the support
  LassoIterate whole_;
  Vector residual_;
  double rate_ = INFINITY;  // how far a sweep last lowered the gap's logarithm
  double spent_ = 0;        // on sweeps since the Gram matrix was last completed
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
  Index iterations = 0;
  for (double goal = target;;) {
    iterations += solve_gram_lasso(gram, penalty, goal / 2, options.max_iterations - iterations,
                                   options.interrupt, iterate);
    const double reached = iterate.gap(penalty);
    const double stricter = strict_target(target, iterate.objective(penalty), options);
    if (!(reached <= goal && reached > stricter)) break;
    goal = stricter;
  }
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
