#include "klrl/sparse_coding/design_solver.hpp"

#include <algorithm>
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
constexpr double kNearPenalty = 0.95,
                 kNearPenaltyOnPath = 0.9;  // where the penalty has just fallen

// Extrapolated sweeps gain more than their latest rate suggests, so a wide design leaves them
// only if they look this many times dearer than its Gram matrix.
constexpr double kGramMarkup = 1.5;

// A working set's gap is cut to this share, or further as fewer columns want in.
constexpr double kInnerGapShare = 0.3;

// Once so few want in, as a share of the support, the set's Gram matrix will serve to the end.
constexpr double kSettledShare = 0.25;

// Once sweeps have used half of the iterations, a working set up to this size goes to its Gram
// matrix.
constexpr Index kMaxRescue = 3000;

// A design this narrow goes straight to its Gram matrix.
constexpr Index kMaxNarrowDesign = 48;

// Rounding X to 16 bits takes about as long as this many rounds' passes. It serves while its error
// is within this share of the penalty.
constexpr Index kRoundsForCoarse = 3;
constexpr double kMaxCoarseError = 0.02;

// Violators are many if they would fill this many working sets. This many columns are a sample.
constexpr Index kCrowd = 8, kProbes = 64;

class DesignSolver final : public LassoSolver {
 public:
  DesignSolver(const CentredData& data, Index target, ConstVectorRef start,
               const LassoOptions& options)
      : x_(*data.columns),
        weight_(data.rows.weight()),
        y_(data.targets.row(target)),
        yty_(squared_norm(y_.data(), y_.size())),
        options_(options),
        target_(lasso_target(yty_, options)),
        set_(x_.working_set()) {
    whole_.coef = feasible_start(start, x_.features(), options);
    whole_.correlations.resize(x_.features());
    Indices support;
    for (Index j = 0; j < x_.features(); ++j) {
      if (whole_.coef[j] != 0) support.push_back(j);
    }
    set_->hold(support);
    compute_residual();
  }

  LassoResult solve(double alpha) override {
    const LassoPenalty penalty(alpha, weight_, options_);
    if (std::isnan(last_alpha_)) measure_start(penalty);
    if (whole_.objective(penalty) > yty_ / 2) {  // a start worse than zeros
      whole_.coef.setZero();
      compute_residual();
      measure();
    }
    plan_path_step(alpha);
    spent_here_ = 0;
    LassoProgress progress;
    for (Index iterations = 0;;) {
      const double gap = whole_.gap(penalty), objective = whole_.objective(penalty);
      const double goal = strict_target(target_, objective, options_);
      if (!(gap > goal) || iterations >= options_.max_iterations ||
          progress.stalled(objective, gap)) {
        return {whole_.coef, gap / weight_, iterations, gap <= target_};
      }
      iterations += improve(penalty, goal, options_.max_iterations - iterations);
      if (!measure_coarsely(penalty)) measure();
    }
  }

 private:
  // From zeros, a few columns show whether many rounds are to come. If so, even the first pass can
  // be over the rounded X, and X itself is read only once.
  void measure_start(const LassoPenalty& penalty) {
    const Index p = x_.features();
    if (set_->size() == 0 && p > kCrowd * kMinWorkingSet) {
      Indices probes(kProbes);
      std::iota(probes.begin(), probes.end(), 0);
      set_->hold(probes);
      LassoIterate part{Vector::Zero(kProbes), Vector(kProbes), 0};
      restrict(part);
      set_->hold({});
      if (part.count_pulled(penalty, penalty.l1) * p > kCrowd * kMinWorkingSet * kProbes) {
        rounds_ = kRoundsForCoarse;
      }
    }
    if (!measure_coarsely(penalty)) measure();
  }

  // The solution is piecewise linear in alpha, so the last two suggest the next.
  void plan_path_step(double alpha) {
    const double ahead = (last_alpha_ - alpha) / (earlier_alpha_ - last_alpha_);
    guess_.resize(0);
    if (ahead > 0 && ahead < 2) guess_ = whole_.coef + ahead * (whole_.coef - earlier_coef_);
    if (!std::isnan(last_alpha_)) earlier_coef_ = whole_.coef;
    earlier_alpha_ = std::exchange(last_alpha_, alpha);
  }

  // Solves on a fresh working set, and returns the iterations taken.
  Index improve(const LassoPenalty& penalty, double target, Index max_iterations) {
    const Index used = whole_.support(), violators = whole_.count_pulled(penalty, penalty.l1);
    const bool complete = choose_columns(penalty, used);
    const Indices& members = set_->members();
    LassoIterate part{whole_.coef(members), whole_.correlations(members), whole_.squared_residual};
    // A working set at most doubles in a round, so many violators mean many rounds.
    rounds_ += violators > kCrowd * set_->size() ? kRoundsForCoarse : 1;
    const bool on_path = guess_.size() > 0;
    const double unsettled =
        x_.features() <= kMinWorkingSet || (on_path && complete) ? 0 : violators / (used + 1.0);
    const double goal =
        std::max(target / 2, std::min(kInnerGapShare, unsettled * unsettled) * part.gap(penalty));
    const bool last_round = goal == target / 2;
    Index iterations = 0;
    const double horizon = unsettled < kSettledShare ? target / 2 : goal;
    const bool reached =
        descend(part, penalty, goal, horizon, last_round, max_iterations, iterations);
    if (!reached) {
      restrict(part);
      iterations +=
          solve_gram_lasso(set_->gram(), LassoIterate(part), penalty, horizon,
                           max_iterations - iterations, options_.interrupt, active_, part);
    }
    guess_.resize(0);
    whole_.coef(members) = part.coef;
    if (last_round || !reached) compute_residual();  // otherwise the sweeps have kept it
    return iterations;
  }

  // Coordinate descent on the columns themselves. False once their Gram matrix looks cheaper than
  // going on to a gap of `horizon`.
  bool descend(LassoIterate& part, const LassoPenalty& penalty, double goal, double horizon,
               bool verify, Index max_sweeps, Index& sweeps) {
    AndersonExtrapolation anderson;
    double gap = part.gap(penalty);
    for (; gap > goal && sweeps < max_sweeps; ++sweeps) {
      // A hopeful count of the sweeps left.
      const double needed = std::fmax(std::log(gap / horizon) / rate_ / 2, sweeps < 4 ? 2 : 0);
      const bool running_out = 2 * sweeps > max_sweeps && set_->size() <= kMaxRescue;
      if (running_out || gram_pays(needed, part)) {
        spent_ = 0;
        return false;
      }
      if (options_.interrupt == Interrupt::kPoll) check_interrupt();
      if (sweeps == 0 && guess_.size() > 0) try_point(part, penalty, guess_(set_->members()));
      if (auto guess = anderson.add(part.coef)) {
        try_point(part, penalty, std::move(*guess));
        anderson.add(part.coef);
      }
      set_->sweep(penalty, part, residual_);
      // The gap as it looked on the way lags the true one, but costs no pass of its own.
      const double before = std::exchange(gap, part.gap(penalty));
      if (sweeps >= 3 && gap < before) rate_ = std::log(before / gap);
      if (verify && gap <= goal) restrict(part), gap = part.gap(penalty);
      spent_ += set_->sweep_cost();
      spent_here_ += set_->sweep_cost();
    }
    return true;
  }

  // The sweeps of earlier rounds count towards the Gram matrix, so a long path does buy it. Where
  // it is much larger than the columns, as for sparse ones, each solve must also have earned its
  // use.
  bool gram_pays(double sweeps_needed, const LassoIterate& part) const {
    if (x_.features() <= kMaxNarrowDesign) return true;
    const double sweep = set_->sweep_cost(), size = set_->size(), used = part.support();
    const double saved = spent_ / 2 + sweeps_needed * sweep;
    const double forming = set_->gram_entry_cost() * set_->missing_gram_entries();
    if (size <= kMinWorkingSet) return saved >= forming;
    // From nothing, a solve takes some sweeps over the Gram matrix and a factorisation.
    const double gram_sweep = simd::kLanes<double> * size * size;
    const double solving = (10 + used / 16) * gram_sweep + used * used * used / 3;
    if (gram_sweep > 2 * sweep) {
      return saved >= forming && 2 * spent_here_ >= solving && fits_in_memory(32 * size * size);
    }
    const bool lasting = active_.size() > 0 || x_.features() <= y_.size();
    return saved >= (lasting ? forming : kGramMarkup * (forming + solving));
  }

  // Moves to `guess` if that lowers the objective. No coefficient leaves zero or crosses it.
  void try_point(LassoIterate& part, const LassoPenalty& penalty, Vector guess) {
    guess = (guess.array() * part.coef.array() > 0).select(guess, 0);
    Vector change = guess - part.coef, residual = residual_;
    set_->subtract(as_one_row(change), as_one_row(residual));
    if (residual.squaredNorm() / 2 + penalty.value(guess) <
        residual_.squaredNorm() / 2 + penalty.value(part.coef)) {
      part.coef = std::move(guess);
      residual_ = std::move(residual);
    }
  }

  // The support, and then the columns most correlated with the residual. False if some that are
  // near the penalty were left out.
  bool choose_columns(const LassoPenalty& penalty, Index used) {
    const double share = guess_.size() > 0 ? kNearPenaltyOnPath : kNearPenalty;
    const double least = x_.features() <= kMinWorkingSet ? -INFINITY : share * penalty.l1;
    const auto rank = [&](Index j) {
      return whole_.coef[j] != 0 ? INFINITY : penalty.pull(whole_.correlations[j]);
    };
    Indices chosen(x_.features());
    Index near = 0;
    for (Index j = 0; j < x_.features(); ++j) chosen[near] = j, near += rank(j) > least;
    chosen.resize(near);
    if (const Index most = std::max(kMinWorkingSet, kWorkingSetGrowth * used); near > most) {
      std::ranges::nth_element(chosen, chosen.begin() + most, [&](Index a, Index b) {
        return rank(a) > rank(b) || (rank(a) == rank(b) && a < b);
      });
      chosen.resize(most);
      std::ranges::sort(chosen);
    }
    active_.renumber(set_->hold(chosen));
    return set_->size() == near;
  }

  // Brings `part` up to date with the residual. The working set's own correlations round alike
  // whichever way X is laid out.
  void restrict(LassoIterate& part) {
    set_->correlate(as_one_row(residual_), as_one_row(part.correlations));
    part.squared_residual = residual_.squaredNorm();
  }

  void compute_residual() {
    Vector coef = whole_.coef(set_->members());
    residual_ = y_;
    set_->subtract(as_one_row(coef), as_one_row(residual_));
  }

  // The pass over X that brings whole_ up to date with the residual.
  void measure() {
    whole_.squared_residual = residual_.squaredNorm();
    x_.correlate(residual_, whole_.correlations);
  }

  // The same from the rounded X, or false. Correlations outside the working set are overstated by
  // their error, so the gap is still a bound.
  bool measure_coarsely(const LassoPenalty& penalty) {
    if (rounds_ < kRoundsForCoarse || 4 * set_->size() > x_.features()) return false;
    if (relative_error_ * residual_.norm() > kMaxCoarseError * penalty.l1) return false;
    const CoarseColumns* const coarse = x_.coarse();
    if (!coarse) return false;
    Vector& g = whole_.correlations;
    const double error = coarse->correlate(residual_, g);
    relative_error_ = error / residual_.norm();
    if (!all_finite(g.data(), g.size())) return false;  // the exact pass says why
    g(set_->members()).setZero();
    const double excess = (penalty.positive ? g.maxCoeff() : g.cwiseAbs().maxCoeff()) - penalty.l1;
    // It must settle whether any column wants in.
    if (!(error <= kMaxCoarseError * penalty.l1 && std::abs(excess) > error)) return false;
    for (double& value : g) value += penalty.positive ? error : std::copysign(error, value);
    Vector exact(set_->size());
    set_->correlate(as_one_row(residual_), as_one_row(exact));
    g(set_->members()) = exact;
    whole_.squared_residual = residual_.squaredNorm();
    return true;
  }

  const DesignColumns& x_;
  const double weight_;
  const Vector y_;
  const double yty_;
  const LassoOptions options_;
  const double target_;
  const std::unique_ptr<WorkingSet> set_;  // always holds the support
  ActiveSet active_;                       // of the working set's slots
  LassoIterate whole_;
  Vector residual_;

  double rate_ = INFINITY;  // how far a sweep last lowered the gap's logarithm
  double spent_ = 0;        // on sweeps since the Gram matrix was last completed
  double spent_here_ = 0;   // on sweeps at this alpha

  Index rounds_ = 0;           // so far, and more if many are to come
  double relative_error_ = 0;  // of the last coarse pass, over |r|

  double last_alpha_ = NAN, earlier_alpha_ = NAN;
  Vector earlier_coef_;  // the solution at earlier_alpha_
  Vector guess_;         // at the solution, until it has been tried
};

}  // namespace

std::unique_ptr<LassoSolver> design_solver(const CentredData& data, Index target,
                                           ConstVectorRef start, const LassoOptions& options) {
  return std::make_unique<DesignSolver>(data, target, start, options);
}

}  // namespace klrl
