#include "klrl/pruning/reduction.hpp"

#include <cmath>
#include <limits>

#include "klrl/linalg/dense.hpp"
#include "klrl/support/compensated_sum.hpp"

namespace klrl {
namespace {

// Points more novel than this always reach the greedy loop, which therefore sees the whole of a
// well-conditioned problem.
constexpr double kWellConditionedNovelty = 1e-6;

// Pivoting's novelty_share. It is small, for large blocks, since spare pivots are pruned anyway.
constexpr double kReductionShare = 1e-4;

// What lies outside the pivots' span can be bounded in O(n) time, or measured in O(n²). Pivoting
// aims at a bound of kNegligibleShare of the squared error. It is measured if the bound is above
// kAcceptableShare of that error, or if at most kAlwaysMeasured points are not pivots.
constexpr double kNegligibleShare = 1e-3, kAcceptableShare = 1e-2;
constexpr Index kAlwaysMeasured = 400;

// After pivoting, the greatest novelty left is about this many times the mean.
constexpr double kPeakOverMeanNovelty = 8;

double sum_of_products(ConstMatrixRef a, ConstMatrixRef b) {
  CompensatedSum sum;
  for (Index i = 0; i < a.rows(); ++i) sum += dot(a.row(i).data(), b.row(i).data(), a.cols());
  return sum.value();
}

// Gershgorin's bound, or for many outputs the trace.
double bound_eigenvalue(ConstMatrixRef weights, const Vector& norms) {
  constexpr Index kMaxOutputs = 64;
  if (weights.cols() > kMaxOutputs) return norms.sum();
  Matrix moments = Matrix::Zero(weights.cols(), weights.cols());
  ScratchMatrix scaled(weights.rows(), weights.cols());
  scaled.noalias() = Vector(norms.cwiseSqrt().cwiseInverse()).asDiagonal() * weights;
  add_gram(moments, 1, scaled);
  return std::min(moments.cwiseAbs().rowwise().sum().maxCoeff(), norms.sum());
}

// Σᵢ |Wᵢₚ|·√k(xᵢ, xᵢ) for each output p, which bounds its norm.
Vector norm_bounds(ConstMatrixRef weights, ConstVectorRef priors) {
  Vector bounds = Vector::Zero(weights.cols());
  for (Index i = 0; i < weights.rows(); ++i)
    bounds += std::sqrt(priors[i]) * weights.row(i).cwiseAbs();
  return bounds;
}

}  // namespace

Reduction::Reduction(const Kernel& kernel, ConstMatrixRef points, ConstMatrixRef weights,
                     double budget, Interrupt interrupt)
    : kernel_(kernel),
      interrupt_(interrupt),
      pivoting_(Dictionary(kernel, points.cols()), points, kReductionShare),
      weight_norms_(
          weights.rowwise().norm().cwiseMax(std::sqrt(std::numeric_limits<double>::min()))),
      eigenvalue_bound_(bound_eigenvalue(weights, weight_norms_)),
      weights_(weights.rows(), weights.cols()) {
  // The bound falls with the novelty, which is 1 at first. Each pass aims where it will suffice.
  const auto excess = [&] { return bound_outside_span() / (kNegligibleShare * budget); };
  double threshold = std::min(kWellConditionedNovelty, kPeakOverMeanNovelty / excess());
  while (pivoting_.choose_more(threshold, points.rows(), interrupt)) {
    const double novelty = pivoting_.greatest_novelty();
    if (novelty > kWellConditionedNovelty) continue;
    if (!(excess() > 1)) break;
    threshold = std::min(threshold, novelty / 2);
  }
  for (Index i = 0; i < weights.rows(); ++i) weights_.row(i) = weights.row(pivoting_.rows()[i]);
  const Index rest = pivoting_.remaining();
  rest_norm_bounds_ = norm_bounds(weights_.bottomRows(rest), pivoting_.priors().tail(rest));
  projected_ = rest_features_ =
      pivoting_.features().last_columns_times(weights_.bottomRows(rest), interrupt);
  upper_.reshape(rank(), rank());
  pivoting_.features().copy_pivots(upper_, interrupt);
  pivoting_.discard_features();
  if (rest > 0) solve_upper(upper(), projected_);
  projected_ += weights_.topRows(rank());
}

double Reduction::squared_distance(const Matrix& approximation) {
  const Matrix change = weights_.topRows(rank()) - approximation;
  Matrix whitened = rest_features_;
  add_product(whitened, 1, upper(), change);
  const double inside = sum_of_products(whitened, whitened);
  const double explained = sum_of_products(rest_features_, rest_features_);

  double outside = bound_outside_span();
  if (pivoting_.remaining() <= kAlwaysMeasured || outside > kAcceptableShare * inside) {
    if (!rest_squared_norm_) rest_squared_norm_ = squared_norm_of_rest();
    outside = *rest_squared_norm_ - explained;
  }

  // Each kernel value is uncertain by a few ulp of √(kᵢᵢkⱼⱼ), and among near-duplicates those
  // errors add up with one sign. The long sums add theirs. The last term covers underflow.
  const ConstVectorRef priors = pivoting_.priors().head(rank());
  const double values = 4 * (rest_norm_bounds_ + norm_bounds(change, priors)).squaredNorm();
  const double sums = std::sqrt(weights_.rows()) * (inside + 2 * explained);
  using Limits = std::numeric_limits<double>;
  const double rounding = Limits::epsilon() * (values + sums) + Limits::min();
  const double jitter =
      Dictionary::kJitter * (priors.cwiseSqrt().asDiagonal() * change).squaredNorm();
  return std::max(inside - jitter + outside, 0.0) + rounding;
}

// For the residual Gram matrix S, whose diagonal is γ, tr(WᵀSW) ≤ eigenvalue_bound_·Σ|Wᵢ|γᵢ.
double Reduction::bound_outside_span() const {
  double sum = 0;
  for (Index slot = rank(); slot < weight_norms_.size(); ++slot) {
    sum += std::max(pivoting_.residuals()[slot], 0.0) * weight_norms_[pivoting_.rows()[slot]];
  }
  return eigenvalue_bound_ * sum;
}

// W_RᵀK_RR·W_R from K_RR's lower triangle, a band of columns at a time.
double Reduction::squared_norm_of_rest() const {
  const Index n = weights_.rows(), band = kTileColumns;
  CompensatedSum sum;
  for (Index first = rank(); first < n; first += band) {
    const Index count = std::min(band, n - first), below = n - first - count;
    const Matrix values =
        gram_product<double>(kernel_, pivoting_.points().bottomRows(n - first),
                             PackedPoints<double>(pivoting_.points().middleRows(first, count)),
                             weights_.middleRows(first, count), interrupt_);
    sum += sum_of_products(values.topRows(count), weights_.middleRows(first, count));
    sum += 2 * sum_of_products(values.bottomRows(below), weights_.bottomRows(below));
  }
  return sum.value();
}

}  // namespace klrl
