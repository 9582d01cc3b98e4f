#include "klrl/policy/scales.hpp"

#include <algorithm>
#include <numbers>

#include "klrl/dictionary/pivoting.hpp"
#include "klrl/linalg/dense.hpp"

namespace klrl {
namespace {

constexpr double kCriticWidth = 0.7;  // see lengths_for_spreads
constexpr double kPolicyWidth = 0.6;
constexpr double kTrendWidth = 1.8;
constexpr double kTrendVariance = 2;
constexpr double kRangeInSpreads = 6;
constexpr double kSpreadGrowth = 1.5;       // that makes a refresh due
constexpr double kFullRefreshGrowth = 1.3;  // of the updates, while a dictionary is full
constexpr Index kUpdatesBetweenRefreshes = 4;
constexpr Index kPivotCandidates = 600;
constexpr double kIgnoredColumnLength = 1e30;

// ℓⱼ = width · spreadⱼ · (number of columns that vary): more columns need smoother functions.
Vector lengths_for_spreads(const Vector& spreads, double width) {
  const auto varies = spreads.array() > 0;
  return varies.select(width * varies.count() * spreads, kIgnoredColumnLength);
}

Kernel matern_for_spreads(const Vector& spreads, double width) {
  return Kernel(State()
                    .set("kind", "matern")
                    .set("nu", 2.5)
                    .set("length_scale", lengths_for_spreads(spreads, width))
                    .set("variance", 1.0));
}

}  // namespace

Vector column_deviations(ConstMatrixRef x) {
  Vector deviations(x.cols());
  for (Index j = 0; j < x.cols(); ++j) deviations[j] = standard_deviation(x.col(j));
  return deviations;
}

double standard_deviation(const Vector& values) {
  return std::sqrt((values.array() - values.mean()).square().mean());
}

Vector column_spreads(ConstMatrixRef states) {
  Vector spreads(states.cols());
  for (Index j = 0; j < states.cols(); ++j) {
    const Vector column = states.col(j);
    const double high = column.maxCoeff(), range = high - column.minCoeff();
    const bool varies = range > 1e-13 * std::abs(high);
    spreads[j] = varies ? std::max(standard_deviation(column), range / kRangeInSpreads) : 0;
  }
  return spreads;
}

Kernel critic_kernel(const Vector& spreads) { return matern_for_spreads(spreads, kCriticWidth); }

Kernel policy_kernel(const Vector& spreads) {
  const Kernel trend = Kernel::rbf(lengths_for_spreads(spreads, kTrendWidth), kTrendVariance);
  return Kernel(State()
                    .set("kind", "sum")
                    .set_child("k1", matern_for_spreads(spreads, kPolicyWidth).state())
                    .set_child("k2", trend.state()));
}

Dictionary covering_dictionary(const Kernel& kernel, ConstMatrixRef states, double novelty,
                               Index max_size) {
  // Golden-ratio steps cannot lock on to the length of the episodes, as a fixed stride can.
  Matrix sample(std::min(states.rows(), std::max(kPivotCandidates, 2 * max_size)), states.cols());
  for (Index i = 0; i < sample.rows(); ++i) {
    const auto spread_out = static_cast<Index>(std::fmod(i * std::numbers::phi, 1) * states.rows());
    sample.row(i) = states.row(sample.rows() < states.rows() ? spread_out : i);
  }
  Dictionary dictionary(kernel, states.cols());
  admit_pivots(dictionary, sample, novelty, max_size);
  return dictionary;
}

Refresh::Refresh(const State& state, Index dimension)
    : spreads_(state.vector("spreads", dimension)),
      last_(state.integer("last")),
      earliest_(state.count("earliest")) {}

State Refresh::state() const {
  return State().set("spreads", spreads_).set("last", last_).set("earliest", earliest_);
}

bool Refresh::due(Index update, const Vector& spreads, double shrinkage, bool full) const {
  if (update < earliest_) return false;
  if (last_ < 0 || (full && update > kFullRefreshGrowth * last_)) return true;
  double excess = 0;
  for (Index j = 0; j < spreads.size(); ++j) {
    if (spreads[j] > kSpreadGrowth * spreads_[j]) return true;
    if (spreads[j] > 0) excess += std::log(spreads_[j] / (shrinkage * spreads[j]));
  }
  return excess > 0;
}

void Refresh::done(Index update, const Vector& spreads) {
  spreads_ = spreads;
  last_ = update;
  earliest_ = update + kUpdatesBetweenRefreshes;
}

void Refresh::postpone(Index update) { earliest_ = update + update / 4 + kUpdatesBetweenRefreshes; }

}  // namespace klrl
