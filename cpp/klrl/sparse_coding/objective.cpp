#include "klrl/sparse_coding/objective.hpp"

#include <algorithm>

#include "klrl/support/require.hpp"

namespace klrl {

LassoPenalty::LassoPenalty(double alpha, double weight, const LassoOptions& options)
    : positive(options.positive) {
  require(alpha >= 0 && weight > 0, "the LASSO needs alpha ≥ 0 and at least one sample");
  require(options.l1_ratio >= 0 && options.l1_ratio <= 1, "l1_ratio must be between 0 and 1");
  const double total = std::min(alpha * weight, std::numeric_limits<double>::max());
  l1 = total * options.l1_ratio;
  l2 = total * (1 - options.l1_ratio);
}

double LassoPenalty::value(const Vector& coef) const {
  return l1 * coef.lpNorm<1>() + (l2 > 0 ? l2 * coef.squaredNorm() / 2 : 0);
}

double LassoIterate::objective(const LassoPenalty& penalty) const {
  return squared_residual / 2 + penalty.value(coef);
}

double LassoIterate::gap(const LassoPenalty& penalty) const {
  const double l1 = penalty.l1, l2 = penalty.l2;
  const auto w = coef.array(), g = correlations.array();
  const auto slopes = g - l2 * w;
  if (l1 == 0 && l2 > 0) {  // ridge regression, whose dual point is r itself
    if (!penalty.positive) return slopes.square().sum() / (2 * l2);
    return (g.max(0.0) - l2 * w).square().sum() / (2 * l2) - (w * g.min(0.0)).sum();
  }
  // The L2 term is p more rows √l2·I, with targets of 0. The dual point is the residual times s,
  // and the gap is |r|²(1 − s)²/2 + Σ (l1·|wⱼ| − s·wⱼ·slopeⱼ): no term is negative, so nothing
  // cancels.
  const double largest = penalty.positive ? slopes.maxCoeff() : slopes.abs().maxCoeff();
  const double scale = largest > l1 ? l1 / largest : 1;
  const double slack = (l1 * w.abs() - scale * w * slopes).sum();
  const double squares = std::max(squared_residual, 0.0) + (l2 > 0 ? l2 * coef.squaredNorm() : 0);
  return squares * (1 - scale) * (1 - scale) / 2 + std::max(slack, 0.0);
}

Index LassoIterate::support() const {
  return std::count_if(coef.data(), coef.data() + coef.size(), [](double w) { return w != 0; });
}

Index LassoIterate::count_violators(const LassoPenalty& penalty) const {
  Index count = 0;
  for (Index j = 0; j < coef.size(); ++j) {
    count += (coef[j] == 0) & (penalty.kkt_score(correlations[j]) > penalty.l1);
  }
  return count;
}

double gap_tolerance(double yty, const LassoOptions& options) {
  require(std::isfinite(yty), "|y|² overflows; rescale y");
  return options.tol * yty / 2;
}

double strict_gap_tolerance(double tolerance, double objective, const LassoOptions& options) {
  constexpr double kLeastShare = 1e-20;
  return std::clamp(std::sqrt(options.tol) * objective, kLeastShare * tolerance, tolerance);
}

Vector feasible_start(ConstVectorRef start, Index features, const LassoOptions& options) {
  if (start.size() == 0) return Vector::Zero(features);
  require(start.size() == features, "the warm start has ", start.size(), " values for ", features,
          " columns");
  return options.positive ? Vector(start.cwiseMax(0.0)) : Vector(start);
}

bool LassoProgress::stalled(double objective, double gap) {
  constexpr int kPatience = 4;
  const bool fell = objective < objective_ - 1e-14 * std::abs(objective) || gap < 0.9 * gap_;
  objective_ = std::min(objective_, objective);
  gap_ = std::min(gap_, gap);
  stalled_rounds_ = fell ? 0 : stalled_rounds_ + 1;
  return stalled_rounds_ >= kPatience;
}

}  // namespace klrl
