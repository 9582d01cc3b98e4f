#include "klrl/sparse_coding/objective.hpp"

#include <algorithm>

#include "klrl/support/require.hpp"

namespace klrl {
namespace {

// The factors as an array, or a stand-in for all ones, which costs nothing to apply.
using Factors = Eigen::Map<const Eigen::ArrayXd>;
struct Ones {};

double with_factors(const LassoPenalty& penalty, const auto& use) {
  if (penalty.factors.empty()) return use(Ones());
  return use(Factors(penalty.factors.data(), std::ssize(penalty.factors)));
}

auto operator*(Ones, const auto& values) { return values; }

// values/f, and 0 where f is 0.
auto per_factor(const auto& values, const Factors& f) { return (f > 0).select(values / f, 0); }
auto per_factor(const auto& values, Ones) { return values; }

// The sum of the terms where f is 0.
double free_sum(const auto& terms, const Factors& f) { return (f > 0).select(0, terms).sum(); }
double free_sum(const auto&, Ones) { return 0; }

double largest_score(const auto& slopes, const auto& f, bool positive) {
  return positive ? per_factor(slopes, f).maxCoeff() : per_factor(slopes.abs(), f).maxCoeff();
}

}  // namespace

LassoPenalty::LassoPenalty(double alpha, double weight, const LassoOptions& options)
    : positive(options.positive), factors(options.factors) {
  require(alpha >= 0 && weight > 0, "the LASSO needs alpha ≥ 0 and at least one sample");
  require(options.l1_ratio >= 0 && options.l1_ratio <= 1, "l1_ratio must be between 0 and 1");
  const double total = std::min(alpha * weight, std::numeric_limits<double>::max());
  l1 = total * options.l1_ratio;
  l2 = total * (1 - options.l1_ratio);
}

LassoPenalty LassoPenalty::on(const Indices& columns, std::vector<double>& storage) const {
  if (factors.empty()) return *this;
  storage.clear();
  for (const Index j : columns) storage.push_back(factors[j]);
  LassoPenalty part = *this;
  part.factors = storage;
  return part;
}

double LassoPenalty::value(const Vector& coef) const {
  const auto w = coef.array();
  return with_factors(*this, [&](const auto& f) {
    return l1 * (f * w.abs()).sum() + (l2 > 0 ? l2 * (f * w * w).sum() / 2 : 0);
  });
}

double LassoPenalty::largest_score(const Vector& correlations) const {
  return with_factors(
      *this, [&](const auto& f) { return klrl::largest_score(correlations.array(), f, positive); });
}

double LassoIterate::objective(const LassoPenalty& penalty) const {
  return squared_residual / 2 + penalty.value(coef);
}

double LassoIterate::gap(const LassoPenalty& penalty) const {
  const double l1 = penalty.l1, l2 = penalty.l2;
  const auto w = coef.array(), g = correlations.array();
  return with_factors(penalty, [&](const auto& f) {
    const auto slopes = g - l2 * (f * w);
    // The free columns' Σ wⱼgⱼ is 0 once they are fitted. Until then its size is added to the gap.
    const double unfitted = free_sum(w * g, f);
    if (l1 == 0 && l2 > 0) {  // ridge regression, whose dual point is r itself
      const auto pulls = g.max(penalty.positive ? 0.0 : -INFINITY);
      const auto terms = (pulls - l2 * (f * w)).square() / (2 * l2) - f * w * (g - pulls);
      return per_factor(terms, f).sum() + std::abs(unfitted);
    }
    // The L2 term is p more rows √(l2·f), with targets of 0. The dual point is the residual times
    // s, and the gap is |r|²(1 − s)²/2 + Σ (l1·fⱼ·|wⱼ| − s·wⱼ·slopeⱼ) over the columns with a
    // penalty: no term is negative, so nothing cancels.
    const double largest = largest_score(slopes, f, penalty.positive);
    const double scale = largest > l1 ? l1 / largest : 1;
    const double slack = (l1 * (f * w.abs()) - scale * w * slopes).sum() + scale * unfitted;
    const double squares = std::max(squared_residual, 0.0) + (l2 > 0 ? l2 * (f * w * w).sum() : 0);
    return squares * (1 - scale) * (1 - scale) / 2 + std::max(slack, 0.0) + std::abs(unfitted);
  });
}

Index LassoIterate::support() const {
  return std::count_if(coef.data(), coef.data() + coef.size(), [](double w) { return w != 0; });
}

Index LassoIterate::count_violators(const LassoPenalty& penalty) const {
  Index count = 0;
  for (Index j = 0; j < coef.size(); ++j) {
    count += (coef[j] == 0) & penalty[j].violates(correlations[j]);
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
