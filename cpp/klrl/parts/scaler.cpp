#include "klrl/parts/scaler.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>

#include "klrl/linalg/dense.hpp"
#include "klrl/linalg/vector_ops.hpp"
#include "klrl/support/random.hpp"
#include "klrl/support/require.hpp"

namespace klrl {
namespace {

constexpr double kRounding = 1e-14;
constexpr double kDriftingTau = 0.8;  // Kendall's rank correlation with the row's number
constexpr int kTauPairs = 256;

bool is_constant(double low, double high) {
  return high - low <= kRounding * std::max(std::abs(low), std::abs(high));
}

// Nothing is an outlier beside constant values, or a flag that is rarely set would be dropped.
bool is_far(double value, double low, double high) {
  return !is_constant(low, high) &&
         std::max(low - value, value - high) > kOutlierGap * (high - low);
}

// Grows the range of the middle values outwards, up to the first wide gap on each side.
std::pair<double, double> inlier_range(std::vector<double> values) {
  const Index n = std::ssize(values), tail = 1 + std::max<Index>(kOutlierShare * n, n >= 20);
  std::vector<double> highest(tail);
  std::ranges::partial_sort_copy(values, highest, std::greater());
  std::ranges::partial_sort(values, values.begin() + tail);
  if (is_constant(values[tail - 1], highest[tail - 1])) return {values[0], highest[0]};
  for (Index i = tail - 1, j = tail - 1;;) {
    if (i > 0 && !is_far(values[i - 1], values[i], highest[j])) {
      --i;
    } else if (j > 0 && !is_far(highest[j - 1], values[i], highest[j])) {
      --j;
    } else {
      return {values[i], highest[j]};
    }
  }
}

bool drifts(std::span<const double> values) {
  Random random;
  double concordance = 0;
  for (int pair = 0; pair < kTauPairs; ++pair) {
    const Index i = random.below(values.size()), j = random.below(values.size());
    if (values[i] != values[j]) concordance += (values[i] < values[j]) == (i < j) ? 1 : -1;
  }
  return std::abs(concordance) > kDriftingTau * kTauPairs;
}

}  // namespace

ColumnScales::ColumnScales(ConstMatrixRef x)
    : centre(x.cols()),
      deviation(x.cols()),
      low(x.cols()),
      high(x.cols()),
      two_valued(x.cols()),
      drifting(x.cols()) {
  require(x.rows() > 0 && x.allFinite(), "scales need at least one row, of finite values");
  for (Index j = 0; j < x.cols(); ++j) {
    std::vector<double> values(x.col(j).begin(), x.col(j).end());
    drifting[j] = drifts(values);
    std::tie(low[j], high[j]) = inlier_range(values);
    std::erase_if(values, [&](double value) { return value < low[j] || value > high[j]; });
    const Eigen::Map<const Eigen::ArrayXd> inliers(values.data(), std::ssize(values));
    const bool constant = is_constant(low[j], high[j]);
    two_valued[j] = constant || (inliers == low[j] || inliers == high[j]).all();

    // The moments are of the values mapped to [0, 1], where no square overflows.
    const double range = constant ? 0 : high[j] - low[j];
    const Eigen::ArrayXd unit = (inliers - low[j]) / (constant ? 1 : range);
    const double mean = constant ? 0 : unit.mean();
    centre[j] = low[j] + range * mean;
    deviation[j] = constant ? 0 : range * std::sqrt((unit - mean).square().mean());
  }
}

RunningRange::RunningRange(Index dimension)
    : bounds_(2, dimension), outliers_(Vector::Zero(dimension)) {
  bounds_.row(0).setConstant(std::numeric_limits<double>::infinity());
  bounds_.row(1) = -bounds_.row(0);
}

RunningRange::RunningRange(const State& state, Index dimension)
    : bounds_(state.matrix("bounds", 2, dimension)),
      outliers_(state.vector("outliers", dimension)),
      seen_(state.count("seen")) {}

State RunningRange::state() const {
  return State().set("bounds", bounds_).set("outliers", outliers_).set("seen", seen_);
}

void RunningRange::add(const Vector& x) {
  ++seen_;
  for (Index j = 0; j < x.size(); ++j) {
    double &low = bounds_(0, j), &high = bounds_(1, j);
    if (low <= x[j] && x[j] <= high) continue;
    if (is_far(x[j], low, high) && ++outliers_[j] <= kOutlierShare * seen_) continue;
    low = std::min(low, x[j]);
    high = std::max(high, x[j]);
  }
}

Scaler::Scaler(Index dimension) : Scaler(Vector::Zero(dimension), Matrix::Ones(1, dimension)) {}

Scaler::Scaler(Vector centre, Matrix metric)
    : centre_(std::move(centre)), metric_(std::move(metric)) {
  require(dimension() > 0 && metric_.cols() == dimension() &&
              (is_diagonal() || metric_.rows() == dimension()),
          "metric must be 1 × d or d × d, for a centre of d values");
  require(centre_.allFinite() && metric_.allFinite(),
          "a scaler's centre and metric must be finite");
}

Scaler::Scaler(const State& state) : Scaler(state.vector("centre"), state.matrix("metric")) {}

State Scaler::state() const { return State().set("centre", centre_).set("metric", metric_); }

Matrix Scaler::apply(ConstMatrixRef x) const {
  require(x.cols() == dimension(), "the points have ", x.cols(), " columns, expected ",
          dimension());
  Matrix z = x.rowwise() - centre_.transpose();
  if (!is_diagonal()) return product(z, metric_);
  z.array().rowwise() *= metric_.row(0).array();
  return z;
}

void Scaler::apply(const double* x, double* z) const {
  if (is_diagonal()) {
    for (Index j = 0; j < dimension(); ++j) z[j] = (x[j] - centre_[j]) * metric_(0, j);
    return;
  }
  std::fill_n(z, dimension(), 0.0);
  for (Index j = 0; j < dimension(); ++j) axpy(x[j] - centre_[j], &metric_(j, 0), z, dimension());
}

Matrix Scaler::pull_back(ConstMatrixRef gradients) const {
  if (is_diagonal()) return gradients * metric_.row(0).asDiagonal();
  return product(gradients, metric_, Product::kABt);
}

}  // namespace klrl
