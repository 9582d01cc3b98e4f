#include "klrl/sparse_coding/gram_solver.hpp"

#include <algorithm>
#include <cmath>

#include "klrl/linalg/cholesky_factor.hpp"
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

// The ridge, relative to G's diagonal, that lets a singular support be factorised. A step along a
// null direction is then so long that it ends where a coefficient reaches zero.
constexpr double kSupportRidge = 1e-13;

constexpr Index kMaxJoining = 16;  // the active set, at once

class GramSolver {
 public:
  GramSolver(ConstMatrixRef gram, double penalty, Index max_iterations, Interrupt interrupt,
             LassoIterate& iterate)
      : gram_(gram),
        penalty_(penalty),
        max_iterations_(max_iterations),
        interrupt_(interrupt),
        start_(iterate),
        now_(iterate) {}

  Index solve(double target) {
    while (now_.gap(penalty_) > target && iterations_ < kMinSweeps + support() / kSupportPerSweep &&
           begin_iteration()) {
      sweep();
    }
    refresh();
    if (now_.gap(penalty_) > target && iterations_ < max_iterations_ && factorize_support()) {
      finish(target);
    }
    return iterations_;
  }

 private:
  Index support() const { return (now_.coef.array() != 0).count(); }

  bool begin_iteration() {
    if (interrupt_ == Interrupt::kPoll) check_interrupt();
    return iterations_ < max_iterations_ && ++iterations_;
  }

  // Sheds the rounding that updates have gathered.
  void refresh() { now_ = move_iterate(gram_, start_, now_.coef); }

  void sweep() {
    Vector &w = now_.coef, &g = now_.correlations;
    for (Index j = 0; j < w.size(); ++j) {
      const double curvature = gram_(j, j), best = best_coordinate(w[j], g[j], curvature, penalty_);
      const double change = best - w[j];
      if (change == 0) continue;
      w[j] = best;
      now_.squared_residual += change * (change * curvature - 2 * g[j]);
      axpy(-change, gram_.row(j).data(), g.data(), g.size());
    }
  }

  // False if G is far from positive semidefinite.
  bool factorize_support() {
    signs_ = now_.coef.cwiseSign();
    for (Index j = 0; j < signs_.size(); ++j) {
      if (signs_[j] != 0) active_.push_back(j);
    }
    require_memory(16.0 * active_.size() * active_.size(), "the LASSO's active set");
    ScratchMatrix block(std::ssize(active_), std::ssize(active_));
    for (; ridge_ < 1; ridge_ *= 10) {
      block.noalias() = gram_(active_, active_);
      block.diagonal() *= 1 + ridge_;
      if (!cholesky(block, interrupt_)) continue;
      factor_.reserve(std::min(block.rows() + 4 * kMaxJoining, gram_.rows()));
      factor_.extend(block);
      return true;
    }
    return false;
  }

  void finish(double target) {
    LassoProgress progress;
    LassoIterate best = now_;
    for (;;) {
      minimize_on_active_set();
      refresh();
      const double gap = now_.gap(penalty_), objective = now_.objective(penalty_);
      if (gap <= target) return;
      if (objective <= best.objective(penalty_) || gap < best.gap(penalty_)) best = now_;
      if (iterations_ == max_iterations_ || progress.stalled(objective, gap)) break;
      activate_violators();
    }
    now_ = std::move(best);
  }

  // Newton steps with the signs held. A step that would change a sign stops at zero, and that
  // column leaves.
  void minimize_on_active_set() {
    Vector& w = now_.coef;
    Vector whitened = padded_copy(now_.correlations(active_) - penalty_ * signs_(active_)), step;
    factor_.solve_lower(whitened.data());  // L⁻¹ times the downhill slope
    while (begin_iteration()) {
      const Index size = std::ssize(active_);
      step = whitened;
      factor_.solve_lower_transposed(step.data());
      double length = 1;
      Index leaving = -1;
      for (Index i = 0; i < size; ++i) {
        const Index j = active_[i];
        if (signs_[j] * (w[j] + length * step[i]) < 0) length = -w[j] / step[i], leaving = i;
      }
      for (Index i = 0; i < size; ++i) {
        const Index j = active_[i];
        w[j] += length * step[i];
        if (i == leaving || signs_[j] * w[j] < 0) w[j] = 0;
      }
      if (leaving < 0) return;
      signs_[active_[leaving]] = 0;
      active_.erase(active_.begin() + leaving);
      whitened *= 1 - length;
      for (const Rotation& rotation : factor_.remove(leaving)) {
        rotation.apply(whitened[leaving], whitened[leaving + 1]);
        ++leaving;
      }
      whitened[leaving] = 0;
    }
  }

  // Several join at once. Those that the next step would move the wrong way leave before it moves,
  // and one at least stays.
  void activate_violators() {
    const Vector& g = now_.correlations;
    std::vector<std::pair<double, Index>> violators;
    for (Index j = 0; j < g.size(); ++j) {
      if (signs_[j] != 0 || !(std::abs(g[j]) > penalty_ && gram_(j, j) > 0)) continue;
      violators.emplace_back((penalty_ - std::abs(g[j])) / std::sqrt(gram_(j, j)), j);
    }
    std::ranges::sort(violators);
    violators.resize(std::min(std::ssize(violators), kMaxJoining));
    for (const auto& [score, j] : violators) {
      Vector column = padded_copy(gram_(j, active_).transpose());
      factor_.solve_lower(column.data());
      const double novelty = gram_(j, j) - squared_norm(column.data(), column.size());
      factor_.append(column.data(), std::sqrt(std::max(novelty, 0.0) + ridge_ * gram_(j, j)));
      active_.push_back(j);
      signs_[j] = std::copysign(1.0, g[j]);
    }
  }

  const ConstMatrixRef gram_;
  const double penalty_;
  const Index max_iterations_;
  const Interrupt interrupt_;
  const LassoIterate start_;
  LassoIterate& now_;
  Index iterations_ = 0;

  Indices active_;
  Vector signs_;           // of every column; 0 outside the active set
  CholeskyFactor factor_;  // of the active block of G, with the ridge
  double ridge_ = kSupportRidge;
};

}  // namespace

double LassoIterate::objective(double penalty) const {
  return squared_residual / 2 + penalty * coef.lpNorm<1>();
}

double LassoIterate::gap(double penalty) const {
  // With s the dual point's scale, |r|²(1 − s)²/2 + Σ (penalty·|wⱼ| − s·wⱼ·(Xᵀr)ⱼ): no term is
  // negative, so nothing cancels.
  const double largest = correlations.lpNorm<Eigen::Infinity>();
  const double scale = largest > penalty ? penalty / largest : 1;
  const double slack = (penalty * coef.cwiseAbs() - scale * coef.cwiseProduct(correlations)).sum();
  return std::max(squared_residual, 0.0) * (1 - scale) * (1 - scale) / 2 + std::max(slack, 0.0);
}

bool LassoProgress::stalled(double objective, double gap) {
  constexpr int kPatience = 4;
  const bool fell = objective < objective_ - 1e-14 * std::abs(objective) || gap < 0.9 * gap_;
  objective_ = std::min(objective_, objective);
  gap_ = std::min(gap_, gap);
  idle_ = fell ? 0 : idle_ + 1;
  return idle_ >= kPatience;
}

LassoIterate move_iterate(ConstMatrixRef gram, const LassoIterate& from, const Vector& coef) {
  const Vector change = coef - from.coef;
  Vector correlations = from.correlations;
  add_combination(-1, change.data(), gram, correlations.data());
  const double squared_residual =
      from.squared_residual - change.dot(from.correlations + correlations);
  return {coef, std::move(correlations), squared_residual};
}

double spanned_squared_norm(ConstMatrixRef gram, ConstVectorRef xty, Interrupt interrupt) {
  const Index p = xty.size();
  require(gram.rows() == p && gram.cols() == p, "gram must have shape (", p, ", ", p, ")");
  require_memory(16.0 * p * p, "finding yty");
  Vector ridge = kSupportRidge * (gram.diagonal().array() > 0).select(gram.diagonal(), 1);
  ScratchMatrix upper(p, p);
  for (double share = kSupportRidge;; share *= 10, ridge *= 10) {
    require(share < 1, "gram must be symmetric and positive semidefinite, as XᵀX is");
    upper.noalias() = gram;
    upper.diagonal() += ridge;
    if (cholesky(upper, interrupt)) break;
  }
  CholeskyFactor factor;
  factor.extend(upper);
  // c ← G(G + ridge)⁻¹c sheds what lies outside G's range, which the ridge would magnify.
  constexpr int kFilterings = 4;
  Vector spanned = padded_copy(xty);
  for (int round = 0; round < kFilterings; ++round) {
    Vector solved = spanned;
    factor.solve_lower(solved.data());
    factor.solve_lower_transposed(solved.data());
    spanned.head(p) -= ridge.cwiseProduct(solved.head(p));
  }
  factor.solve_lower(spanned.data());
  return squared_norm(spanned.data(), p);
}

Index solve_gram_lasso(ConstMatrixRef gram, double penalty, double target, Index max_iterations,
                       Interrupt interrupt, LassoIterate& iterate) {
  return GramSolver(gram, penalty, max_iterations, interrupt, iterate).solve(target);
}

}  // namespace klrl
