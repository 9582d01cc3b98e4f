#include "klrl/fitted_q/scaling.hpp"

#include <algorithm>
#include <cmath>

namespace klrl {
namespace {

// One-hot states are mere labels: this far apart, they share next to nothing.
constexpr double kOneHotGap = 4;

}  // namespace

Indices continuous_columns(ConstMatrixRef observations) {
  Indices columns;
  const Vector low = observations.colwise().minCoeff(), high = observations.colwise().maxCoeff();
  for (Index j = 0; j < observations.cols(); ++j) {
    const auto values = observations.col(j).array();
    if ((values > low[j] && values < high[j]).any()) columns.push_back(j);
  }
  return columns;
}

Scaling fit_scaling(ConstMatrixRef observations, const Indices& continuous,
                    const Vector& relevance) {
  using Row = Eigen::Array<double, 1, Eigen::Dynamic>;
  const Row low = observations.colwise().minCoeff();
  const Row range = observations.colwise().maxCoeff().array() - low;
  const Row per_range = (range > 0 && range.inverse().isFinite()).select(range.inverse(), 0);

  // Moments of the values mapped to [0, 1], where no square overflows.
  Row mean = Row::Zero(low.size()), square = mean, unit;
  for (Index i = 0; i < observations.rows(); ++i) {
    unit = (observations.row(i).array() - low) * per_range;
    mean += unit / observations.rows();
    square += unit.square() / observations.rows();
  }
  const Row variance = square - mean.square();

  // How many two-valued features differ between two states, on average.
  Row two_valued_variance = variance;
  two_valued_variance(continuous) = 0;
  const double flips = 2 * two_valued_variance.sum();
  const double width = std::sqrt(std::max(std::ssize(continuous) + 2 * flips, 1.0));
  const double gap =
      std::max(2 / width, continuous.empty() * kOneHotGap / std::max(flips / 2, 1.0));

  Scaling scaling{low + mean * range, gap * per_range};
  for (const Index j : continuous) {
    if (variance[j] <= 0) continue;
    scaling.factor[j] = relevance[j] * per_range[j] / (std::sqrt(variance[j]) * width);
  }
  return scaling;
}

}  // namespace klrl
