#include "klrl/pruning/reduction.hpp"

#include <cmath>
#include <limits>

#include "klrl/linalg/dense.hpp"

namespace klrl {
namespace {

// Points more novel than this always reach the greedy loop, which therefore sees the whole of a
// well-conditioned problem.
constexpr double kWellConditionedNovelty = 1e-6;

// The share of a squared error that may be a bound and not a measurement.
constexpr double kNegligibleShare = 1e-3;

// Up to this many points outside the pivots, their O(n²) norm is measured whatever the bound says.
constexpr Index kAlwaysMeasured = 2000;

// Sums of very many terms, in extended precision where there is one.
double sum_of_products(ConstMatrixRef a, ConstMatrixRef b) {
  long double sum = 0;
  for (Index i = 0; i < a.rows(); ++i) sum += dot(a.row(i).data(), b.row(i).data(), a.cols());
  return static_cast<double>(sum);
}

}  // namespace

Reduction::Reduction(const Kernel& kernel, ConstMatrixRef points, ConstMatrixRef weights,
                     double budget, Interrupt interrupt)
    : kernel_(kernel),
      interrupt_(interrupt),
      given_weights_(weights),
      pivoting_(Dictionary(kernel, points.cols()), points) {
  while (pivoting_.choose_more(kWellConditionedNovelty, points.rows(), interrupt)) continue;
  // Each pass asks for ten times less novelty, which the bound roughly follows.
  for (double novelty = kWellConditionedNovelty;
       novelty > Dictionary::kMinNovelty && bound_outside_span() > kNegligibleShare / 2 * budget;) {
    novelty /= 10;
    while (pivoting_.choose_more(novelty, points.rows(), interrupt)) continue;
  }
  weights_ = weights(pivoting_.rows(), Eigen::placeholders::all);
  const Index rest = pivoting_.waiting();
  rest_features_ = product(pivoting_.features().rightCols(rest), weights_.bottomRows(rest));
}

Matrix Reduction::projected_weights() const {
  if (pivoting_.waiting() == 0) return weights_;
  Matrix gained = rest_features_;
  solve_upper(upper(), gained);
  return weights_.topRows(rank()) + gained;
}

double Reduction::squared_distance(const Matrix& approximation) {
  Matrix change = weights_;
  change.topRows(rank()) -= approximation;
  Matrix whitened = rest_features_;
  add_product(whitened, 1, upper(), change.topRows(rank()));
  const double inside = sum_of_products(whitened, whitened);
  const double explained = sum_of_products(rest_features_, rest_features_);

  double outside = bound_outside_span();
  if (pivoting_.waiting() <= kAlwaysMeasured || outside > kNegligibleShare * inside) {
    if (!rest_squared_norm_) rest_squared_norm_ = squared_norm_of_rest();
    outside = *rest_squared_norm_ - explained;
  }

  // Each kernel value is uncertain by a few ulp of √(kᵢᵢkⱼⱼ), and among near-duplicates those
  // errors add up with one sign. The long sums add theirs. The last term covers underflow.
  const Matrix lengths = pivoting_.priors().cwiseSqrt().asDiagonal() * change.cwiseAbs();
  Vector extents = Vector::Zero(change.cols());
  for (Index i = 0; i < lengths.rows(); ++i) extents += lengths.row(i);
  const double rounding =
      std::numeric_limits<double>::epsilon() *
          (4 * extents.squaredNorm() + std::sqrt(change.rows()) * (inside + 2 * explained)) +
      std::numeric_limits<double>::min();
  const double jitter = Dictionary::kJitter * lengths.topRows(rank()).squaredNorm();
  return std::max(inside - jitter + outside, 0.0) + rounding;
}

// The triangle inequality: each waiting point lies √γ outside the pivots' span.
double Reduction::bound_outside_span() const {
  Vector sums = Vector::Zero(given_weights_.cols());
  for (Index slot = rank(); slot < given_weights_.rows(); ++slot) {
    sums += std::sqrt(std::max(pivoting_.residuals()[slot], 0.0)) *
            given_weights_.row(pivoting_.rows()[slot]).cwiseAbs();
  }
  return sums.squaredNorm();
}

// W_RᵀK_RR·W_R from K_RR's lower triangle, a band of columns at a time.
double Reduction::squared_norm_of_rest() const {
  const Index n = weights_.rows(), band = pivoting_.waiting() > kAlwaysMeasured ? 512 : 128;
  long double sum = 0;
  for (Index first = rank(); first < n; first += band) {
    const Index count = std::min(band, n - first), below = n - first - count;
    const Matrix values =
        gram_product<double>(kernel_, pivoting_.points().bottomRows(n - first),
                             PackedPoints<double>(pivoting_.points().middleRows(first, count)),
                             weights_.middleRows(first, count), interrupt_);
    sum += sum_of_products(values.topRows(count), weights_.middleRows(first, count));
    sum += 2 * sum_of_products(values.bottomRows(below), weights_.bottomRows(below));
  }
  return static_cast<double>(sum);
}

}  // namespace klrl
