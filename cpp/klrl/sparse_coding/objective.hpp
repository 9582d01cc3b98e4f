// The objective |y − Xw|²/2 + Σ fⱼ·(l1·|wⱼ| + l2·wⱼ²/2), its duality gap, and when to stop.
#pragma once

#include <cmath>
#include <span>

#include "klrl/support/interrupt.hpp"
#include "klrl/support/types.hpp"

namespace klrl {

struct LassoOptions {
  double tol = 1e-8;
  Index max_iterations = 100'000;  // sweeps and active-set rounds together
  Interrupt interrupt = Interrupt::kDefer;
  double l1_ratio = 1;    // alpha's share on |w|₁; the rest is on |w|²/2
  bool positive = false;  // w ≥ 0
  bool intercept = false;
  std::span<const double> factors = {};  // f ≥ 0 (p), or none for all ones
};

struct LassoResult {
  Vector coef;
  double gap;  // bounds how far the objective is above its minimum
  Index iterations;
  bool converged;
};

// The penalty on one coefficient.
struct ColumnPenalty {
  double l1, l2;
  bool positive;

  // A coefficient at zero is optimal if this is at most l1 (the KKT condition).
  double kkt_score(double correlation) const {
    return positive ? correlation : std::abs(correlation);
  }

  bool violates(double correlation) const { return kkt_score(correlation) > l1; }

  // Soft thresholding: the coefficient that minimises the objective with the others held.
  double best_coordinate(double coef, double correlation, double squared_norm) const {
    const double partial = correlation + squared_norm * coef, excess = kkt_score(partial) - l1;
    return excess > 0 && squared_norm > 0 ? std::copysign(excess, partial) / (squared_norm + l2)
                                          : 0;
  }
};

// The penalty on them all. Its l1 and l2 are those of a column whose factor is 1.
struct LassoPenalty {
  double l1, l2;
  bool positive;
  std::span<const double> factors;  // or none for all ones

  // For rows whose weights add up to `weight`.
  LassoPenalty(double alpha, double weight, const LassoOptions& options);

  double factor(Index j) const { return factors.empty() ? 1 : factors[j]; }
  ColumnPenalty operator[](Index j) const { return {l1 * factor(j), l2 * factor(j), positive}; }

  // The penalty on some of the columns, whose factors it keeps in `storage`.
  LassoPenalty on(const Indices& columns, std::vector<double>& storage) const;

  double value(const Vector& coef) const;

  // The least l1 at which no column with a penalty would violate, given these correlations.
  double largest_score(const Vector& correlations) const;
};

// A point w, with what the solver needs to know of its residual r = y − Xw.
struct LassoIterate {
  Vector coef;              // w (p)
  Vector correlations;      // Xᵀr (p)
  double squared_residual;  // |r|²

  double objective(const LassoPenalty& penalty) const;
  // If some factors are 0, this is a bound only once those columns are fitted (free_columns.hpp).
  // Until then it is an estimate, for deciding when to fit them.
  double gap(const LassoPenalty& penalty) const;
  Index support() const;                                     // how many coefficients are not zero
  Index count_violators(const LassoPenalty& penalty) const;  // zeros that break the KKT condition
};

// The gap that `tol` allows: tol·|y|²/2.
double gap_tolerance(double yty, const LassoOptions& options);

// One large column can make |y|² dwarf the objective, and a gap of tol·|y|²/2 then hides all the
// others. So the gap must also be within √tol of the objective, as far as rounding lets it.
double strict_gap_tolerance(double tolerance, double objective, const LassoOptions& options);

// `start` (p), or zeros if it is empty, moved to where the options allow.
Vector feasible_start(ConstVectorRef start, Index features, const LassoOptions& options);

// Tells when rounding has ended progress: neither the objective nor the gap falls any more.
class LassoProgress {
 public:
  bool stalled(double objective, double gap);

 private:
  double objective_ = INFINITY, gap_ = INFINITY;
  int stalled_rounds_ = 0;
};

// One target's problem. Each call starts from the last solution, so go from large alphas to small.
class LassoSolver {
 public:
  virtual ~LassoSolver() = default;
  virtual LassoResult solve(double alpha) = 0;
};

}  // namespace klrl
