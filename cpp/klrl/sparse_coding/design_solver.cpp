#include "klrl/sparse_coding/design_solver.hpp"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <numeric>
#include <utility>

#include "klrl/sparse_coding/anderson.hpp"
#include "klrl/sparse_coding/gram_solver.hpp"
#include "klrl/support/memory.hpp"

namespace klrl {
namespace {

// A working set holds the support and the columns whose correlation is near the penalty. It is at
// most kWorkingSetGrowth times the support's size, or kMinWorkingSet.
constexpr Index kMinWorkingSet = 100, kWorkingSetGrowth = 2;
constexpr double kNearPenalty = 0.95;
constexpr double kNearPenaltyOnPath = 0.9;  // lower, since the penalty has just fallen

// Extrapolated sweeps converge faster than their latest rate suggests, so a wide design switches
// to the Gram matrix only if the sweeps are estimated to cost this many times as much.
constexpr double kGramCostFactor = 1.5;

// A working set's gap is cut to this share, or further when there are few violators.
constexpr double kInnerGapShare = 0.3;

// With fewer violators than this share of the support, the working set is nearly the final one.
constexpr double kFewViolatorsShare = 0.25;

// Once sweeps have used half of the iterations, a working set up to this size goes to its Gram
// matrix.
constexpr Index kMaxGramFallback = 3000;

// A design this narrow goes straight to its Gram matrix.
constexpr Index kMaxNarrowDesign = 48;

// Quantizing X takes about as long as this many rounds' passes over it. The quantized copy is used
// while its error is within this share of the penalty.
constexpr Index kRoundsToQuantize = 3;
constexpr double kMaxQuantizationError = 0.02;

// Violators that would fill this many working sets mean that many rounds are to come.
constexpr Index kManyWorkingSets = 8;
// Before the first pass, the number of violators is estimated from this many columns.
constexpr Index kProbes = 64;

class DesignSolver final : public LassoSolver {
 public:
  DesignSolver(const CentredData& data, Index target, ConstVectorRef start,
               const LassoOptions& options)
      : x_(*data.columns),
        weight_(data.rows.weight()),
        y_(data.targets.row(target)),
        yty_(squared_norm(y_.data(), y_.size())),
        options_(options),
        tolerance_(gap_tolerance(yty_, options)),
        working_set_(x_.working_set()),
        free_(x_, options) {
    whole_.coef = feasible_start(start, x_.features(), options);
    whole_.correlations.resize(x_.features());
    Indices held;
    for (Index j = 0; j < x_.features(); ++j) {
      if (whole_.coef[j] != 0 || (!options.factors.empty() && options.factors[j] == 0)) {
        held.push_back(j);
      }
    }
    for (const double factor : options.factors) {
      if (factor > 0) least_factor_ = std::min(least_factor_, factor);
    }
    working_set_->assign(held);
    compute_residual();
    free_.fit_with_residual(whole_.coef, residual_);
  }

  LassoResult solve(double alpha) override {
    const LassoPenalty penalty(alpha, weight_, options_);
    if (std::isnan(last_alpha_)) correlate_at_start(penalty);
    if (whole_.objective(penalty) > yty_ / 2) {  // a start worse than zeros
      whole_.coef.setZero();
      compute_residual();
      free_.fit_with_residual(whole_.coef, residual_);
      correlate_all();
    }
    extrapolate_path(alpha);
    cost_at_alpha_ = 0;
    LassoProgress progress;
    for (Index iterations = 0;;) {
      const double gap = whole_.gap(penalty), objective = whole_.objective(penalty);
      const double goal = strict_gap_tolerance(tolerance_, objective, options_);
      if (!(gap > goal) || iterations >= options_.max_iterations ||
          progress.stalled(objective, gap)) {
        return {whole_.coef, gap / weight_, iterations, gap <= tolerance_};
      }
      iterations += solve_working_set(penalty, goal, options_.max_iterations - iterations);
      free_.fit_with_residual(whole_.coef, residual_);
      if (!correlate_quantized(penalty)) correlate_all();
    }
  }

 private:
  // From zeros, a few columns show whether many rounds are to come. If so, even the first pass can
  // be over the quantized X, and X itself is read only once.
  void correlate_at_start(const LassoPenalty& penalty) {
    const Index p = x_.features();
    if (working_set_->size() == 0 && p > kManyWorkingSets * kMinWorkingSet) {
      Indices probes(kProbes);
      std::iota(probes.begin(), probes.end(), 0);
      working_set_->assign(probes);
      LassoIterate part{Vector::Zero(kProbes), Vector(kProbes), 0};
      correlate_working_set(part);
      working_set_->assign({});
      if (part.count_violators(penalty) * p > kManyWorkingSets * kMinWorkingSet * kProbes) {
        rounds_ = kRoundsToQuantize;
      }
    }
    if (!correlate_quantized(penalty)) correlate_all();
  }

  // The solution is piecewise linear in alpha, so the last two extrapolate to the next.
  void extrapolate_path(double alpha) {
    const double ahead = (last_alpha_ - alpha) / (earlier_alpha_ - last_alpha_);
    guess_.resize(0);
    if (ahead > 0 && ahead < 2) guess_ = whole_.coef + ahead * (whole_.coef - earlier_coef_);
    if (!std::isnan(last_alpha_)) earlier_coef_ = whole_.coef;
    earlier_alpha_ = std::exchange(last_alpha_, alpha);
  }

  // Solves on a fresh working set, and returns the iterations taken.
  Index solve_working_set(const LassoPenalty& on_all, double tolerance, Index max_iterations) {
    const Index support_size = whole_.support(), violators = whole_.count_violators(on_all);
    const bool complete = choose_columns(on_all, support_size);
    const Indices& members = working_set_->members();
    std::vector<double> factors;
    const LassoPenalty penalty = on_all.on(members, factors);
    LassoIterate part{whole_.coef(members), whole_.correlations(members), whole_.squared_residual};
    // A working set at most doubles in a round, so many violators mean many rounds.
    rounds_ += violators > kManyWorkingSets * working_set_->size() ? kRoundsToQuantize : 1;
    const bool on_path = guess_.size() > 0;
    const double violator_share = x_.features() <= kMinWorkingSet || (on_path && complete)
                                      ? 0
                                      : violators / (support_size + 1.0);
    const double goal =
        std::max(tolerance / 2,
                 std::min(kInnerGapShare, violator_share * violator_share) * part.gap(penalty));
    const bool last_round = goal == tolerance / 2;
    Index iterations = 0;
    const double final_gap = violator_share < kFewViolatorsShare ? tolerance / 2 : goal;
    const bool reached =
        descend(part, penalty, goal, final_gap, last_round, max_iterations, iterations);
    if (!reached) {
      correlate_working_set(part);
      iterations +=
          solve_gram_lasso(working_set_->gram(), LassoIterate(part), penalty, final_gap,
                           max_iterations - iterations, options_.interrupt, active_set_, part);
    }
    guess_.resize(0);
    whole_.coef(members) = part.coef;
    if (last_round || !reached) compute_residual();  // otherwise the sweeps have kept it
    return iterations;
  }

  // Coordinate descent on the columns themselves. False once their Gram matrix looks cheaper than
  // going on to a gap of `final_gap`. With `verify`, a gap within `goal` is checked exactly.
  bool descend(LassoIterate& part, const LassoPenalty& penalty, double goal, double final_gap,
               bool verify, Index max_sweeps, Index& sweeps) {
    AndersonExtrapolation anderson;
    double gap = part.gap(penalty);
    for (; gap > goal && sweeps < max_sweeps; ++sweeps) {
      // The sweeps left at the latest rate, halved for what extrapolation will gain.
      const double needed = std::fmax(std::log(gap / final_gap) / rate_ / 2, sweeps < 4 ? 2 : 0);
      const bool running_out = 2 * sweeps > max_sweeps && working_set_->size() <= kMaxGramFallback;
      if (running_out || gram_is_cheaper(needed, part)) {
        cost_of_sweeps_ = 0;
        return false;
      }
      if (options_.interrupt == Interrupt::kPoll) check_interrupt();
      if (sweeps == 0 && guess_.size() > 0)
        try_point(part, penalty, guess_(working_set_->members()));
      if (auto guess = anderson.add(part.coef)) {
        try_point(part, penalty, std::move(*guess));
        anderson.add(part.coef);
      }
      working_set_->sweep(penalty, part, residual_);
      // This gap uses the correlations from during the sweep: it lags, but needs no extra pass.
      const double before = std::exchange(gap, part.gap(penalty));
      if (sweeps >= 3 && gap < before) rate_ = std::log(before / gap);
      if (verify && gap <= goal) correlate_working_set(part), gap = part.gap(penalty);
      cost_of_sweeps_ += working_set_->sweep_cost();
      cost_at_alpha_ += working_set_->sweep_cost();
    }
    return true;
  }

  // Compares the cost of the sweeps left with that of the Gram matrix. Half of the cost of earlier
  // sweeps counts too, so that a long path of short solves does switch. Where the Gram matrix is
  // much larger than the columns, as for sparse ones, the sweeps at this alpha must also have cost
  // half as much as solving from it would.
  bool gram_is_cheaper(double sweeps_needed, const LassoIterate& part) const {
    if (x_.features() <= kMaxNarrowDesign) return true;
    const double sweep = working_set_->sweep_cost(), size = working_set_->size(),
                 support_size = part.support();
    const double saved = cost_of_sweeps_ / 2 + sweeps_needed * sweep;
    const double forming = working_set_->gram_entry_cost() * working_set_->missing_gram_entries();
    if (size <= kMinWorkingSet) return saved >= forming;
    // From nothing, a solve takes some sweeps over the Gram matrix and a factorisation.
    const double gram_sweep = simd::kLanes<double> * size * size;
    const double solving =
        (10 + support_size / 16) * gram_sweep + support_size * support_size * support_size / 3;
    if (gram_sweep > 2 * sweep) {
      return saved >= forming && 2 * cost_at_alpha_ >= solving && fits_in_memory(32 * size * size);
    }
    const bool reusable = active_set_.size() > 0 || x_.features() <= y_.size();
    return saved >= (reusable ? forming : kGramCostFactor * (forming + solving));
  }

  // Moves to `guess` if that lowers the objective. No coefficient leaves zero or crosses it.
  void try_point(LassoIterate& part, const LassoPenalty& penalty, Vector guess) {
    guess = (guess.array() * part.coef.array() > 0).select(guess, 0);
    Vector change = guess - part.coef, residual = residual_;
    working_set_->subtract(as_one_row(change), as_one_row(residual));
    if (residual.squaredNorm() / 2 + penalty.value(guess) <
        residual_.squaredNorm() / 2 + penalty.value(part.coef)) {
      part.coef = std::move(guess);
      residual_ = std::move(residual);
    }
  }

  // The support and the free columns, and then those most correlated with the residual for their
  // factor. False if some that are near the penalty were left out.
  bool choose_columns(const LassoPenalty& penalty, Index support_size) {
    const double share = guess_.size() > 0 ? kNearPenaltyOnPath : kNearPenalty;
    const double least = x_.features() <= kMinWorkingSet ? -INFINITY : share * penalty.l1;
    const auto rank = [&](Index j) -> double {
      const double score = penalty[j].kkt_score(whole_.correlations[j]);
      if (penalty.factors.empty()) return whole_.coef[j] != 0 ? INFINITY : score;
      const double factor = penalty.factors[j];
      return whole_.coef[j] != 0 || factor == 0 ? INFINITY : std::min(score / factor, DBL_MAX);
    };
    Indices chosen(x_.features());
    Index near = 0;
    for (Index j = 0; j < x_.features(); ++j) chosen[near] = j, near += rank(j) > least;
    chosen.resize(near);
    const Index most =
        std::max(kMinWorkingSet, kWorkingSetGrowth * support_size) + std::ssize(free_.members());
    if (near > most) {
      std::ranges::nth_element(chosen, chosen.begin() + most, [&](Index a, Index b) {
        return rank(a) > rank(b) || (rank(a) == rank(b) && a < b);
      });
      chosen.resize(most);
      std::ranges::sort(chosen);
    }
    active_set_.renumber(working_set_->assign(chosen));
    return working_set_->size() == near;
  }

  // Brings `part` up to date with the residual. The working set's own correlations round alike
  // whichever way X is laid out.
  void correlate_working_set(LassoIterate& part) {
    working_set_->correlate(as_one_row(residual_), as_one_row(part.correlations));
    part.squared_residual = residual_.squaredNorm();
  }

  void compute_residual() {
    Vector coef = whole_.coef(working_set_->members());
    residual_ = y_;
    working_set_->subtract(as_one_row(coef), as_one_row(residual_));
  }

  // The pass over X that brings whole_ up to date with the residual.
  void correlate_all() {
    whole_.squared_residual = residual_.squaredNorm();
    x_.correlate(residual_, whole_.correlations);
  }

  // The same from the quantized X, or false. Correlations outside the working set are overstated by
  // their error, so the gap is still a bound.
  bool correlate_quantized(const LassoPenalty& penalty) {
    if (rounds_ < kRoundsToQuantize || 4 * working_set_->size() > x_.features()) return false;
    const double max_error = kMaxQuantizationError * penalty.l1 * least_factor_;
    if (relative_error_ * residual_.norm() > max_error) return false;
    const QuantizedColumns* const quantized = x_.quantized();
    if (!quantized) return false;
    Vector& g = whole_.correlations;
    const double error = quantized->correlate(residual_, g);
    relative_error_ = error / residual_.norm();
    if (!all_finite(g.data(), g.size())) return false;  // the exact pass raises the error
    g(working_set_->members()).setZero();
    const double excess = (penalty.largest_score(g) - penalty.l1) * least_factor_;
    // The error must be too small to leave in doubt whether there is a violator.
    if (!(error <= max_error && std::abs(excess) > error)) return false;
    for (double& value : g) value += penalty.positive ? error : std::copysign(error, value);
    Vector exact(working_set_->size());
    working_set_->correlate(as_one_row(residual_), as_one_row(exact));
    g(working_set_->members()) = exact;
    whole_.squared_residual = residual_.squaredNorm();
    return true;
  }

  const DesignColumns& x_;
  const double weight_;
  const Vector y_;
  const double yty_;
  const LassoOptions options_;
  const double tolerance_;                         // of the duality gap
  const std::unique_ptr<WorkingSet> working_set_;  // always holds the support and the free columns
  FreeColumns free_;
  ActiveSet active_set_;  // of the working set's slots
  LassoIterate whole_;    // over all p columns; a `part` is over the working set
  Vector residual_;       // y − Xw (n)

  double rate_ = INFINITY;     // how far a sweep last lowered the gap's logarithm
  double cost_of_sweeps_ = 0;  // since the Gram matrix was last completed
  double cost_at_alpha_ = 0;

  Index rounds_ = 0;           // so far, and more if many are to come
  double relative_error_ = 0;  // of the last quantized pass, over |r|
  double least_factor_ = options_.factors.empty() ? 1 : DBL_MAX;  // of those above 0

  double last_alpha_ = NAN, earlier_alpha_ = NAN;
  Vector earlier_coef_;  // the solution at earlier_alpha_
  Vector guess_;         // the extrapolated solution, until it has been tried
};

}  // namespace

std::unique_ptr<LassoSolver> design_solver(const CentredData& data, Index target,
                                           ConstVectorRef start, const LassoOptions& options) {
  return std::make_unique<DesignSolver>(data, target, start, options);
}

}  // namespace klrl
