#include "klrl/policy/exploration.hpp"

#include <algorithm>
#include <array>

#include "klrl/linalg/dense.hpp"
#include "klrl/policy/scales.hpp"
#include "klrl/support/require.hpp"

namespace klrl {
namespace {

constexpr double kColdSigma = 0.6;         // in half ranges
constexpr double kWarmSigma = 0.4;         // of the spread of a given policy's actions
constexpr double kLeastWarmSigma = 0.01;   // in half ranges
constexpr double kSigmaRate = 0.5;         // of the gradient step on log σ
constexpr double kWideSigmaRate = 14;      // of the cut, for a σ of half the range
constexpr double kClearHarm = 0.06;        // a gradient below minus this earns the cut
constexpr double kSearchWidening = 2.5;    // times the first σ
constexpr double kSlopeWeight = 1.5;       // of the steps' slope in σ's gradient
constexpr double kSlopeReach = 0.05;       // that weight halves at this σ, in half ranges
constexpr double kRiseToFloor = 1.05;      // σ's growth a batch while under its floor
constexpr double kCorrelationDecay = 0.8;  // a batch, once a search has succeeded
constexpr Index kPatience = 6;             // blank batches before a search resumes
constexpr Index kSearchCycle = 4;          // batches at each correlation
constexpr std::array kSearchCorrelations{0.95, 0.8, 0.98, 0.88};
constexpr double kUnbounded = 1e30;  // users write float32's greatest value for infinity

}  // namespace

ActionRange::ActionRange(Vector lower, Vector upper)
    : low(std::move(lower)), high(std::move(upper)) {
  require(low.size() > 0 && low.size() == high.size() && (low.array() <= high.array()).all(),
          "each action needs a lower bound that is at most its upper bound");
  centre = unit = widest = Vector::Ones(low.size());
  for (Index a = 0; a < low.size(); ++a) {
    const bool below = low[a] > -kUnbounded, above = high[a] < kUnbounded;
    if (below && above) {
      centre[a] = (low[a] + high[a]) / 2;
      if (low[a] < high[a]) unit[a] = widest[a] = (high[a] - low[a]) / 2;
    } else {
      centre[a] = below ? std::max(low[a] + 1, 0.0) : above ? std::min(high[a] - 1, 0.0) : 0;
      widest[a] = 1e6;
    }
  }
}

Matrix ActionRange::clip(Matrix actions) const {
  for (Index a = 0; a < low.size(); ++a) {
    actions.col(a) = actions.col(a).cwiseMax(low[a]).cwiseMin(high[a]);
  }
  return actions;
}

bool is_informative(const Batch& batch, const ActionRange& range) {
  if (std::ranges::count(batch.kinds, RowKind::kTerminal) > 0) return true;
  Vector rewards = batch.rewards(batch.steps);
  if (rewards.minCoeff() == rewards.maxCoeff()) return false;
  rewards.array() -= rewards.mean();

  // Regress the rewards on a, a² and |a|.
  const Index n = rewards.size(), size = range.unit.size();
  if (n < 6 * size) return true;
  const Matrix actions = batch.actions(batch.steps, Eigen::placeholders::all);
  const Matrix scaled =
      (actions.rowwise() - range.centre.transpose()) * range.unit.cwiseInverse().asDiagonal();
  Matrix costs(n, 3 * size);
  costs << scaled, scaled.cwiseAbs2(), scaled.cwiseAbs();
  costs.rowwise() -= costs.colwise().mean().eval();
  Matrix gram = Matrix::Zero(3 * size, 3 * size);
  add_gram(gram, 1, costs);
  gram.diagonal() = gram.diagonal().array() * (1 + 1e-10) + std::numeric_limits<double>::min();
  const Matrix fit = solve_general(gram, product(costs, as_column(rewards), Product::kAtB));
  return !((product(costs, fit) - as_column(rewards)).norm() <= 1e-3 * rewards.norm());
}

Vector starting_sigma(const KernelPolicy& policy, const ActionRange& range) {
  if ((policy.weights().array() == 0).all()) return kColdSigma * range.unit;
  const Vector spread = column_deviations(range.clip(policy.mean(policy.dictionary().points())));
  return (kWarmSigma * spread).cwiseMax(kLeastWarmSigma * range.unit);
}

Exploration::Exploration(const Vector& sigma) : sigma_(sigma), first_sigma_(sigma) {
  require(sigma.allFinite() && (sigma.array() > 0).all(), "noise must be positive");
}

Exploration::Exploration(const State& state, Index action_size)
    : Exploration(state.vector("sigma", action_size)) {
  first_sigma_ = state.vector("first_sigma", action_size);
  correlation_ = state.real("correlation");
  blank_batches_ = state.count("blank_batches");
  informed_ = state.flag("informed");
}

State Exploration::state() const {
  return State()
      .set("sigma", sigma_)
      .set("first_sigma", first_sigma_)
      .set("correlation", correlation_)
      .set("blank_batches", blank_batches_)
      .set("informed", informed_);
}

// Batches since the search began; negative while there is none.
Index Exploration::search_length() const { return blank_batches_ - (informed_ ? kPatience : 1); }

// One batch in each cycle does not search, so that a reward of the action alone is still learned.
bool Exploration::searching() const {
  return search_length() >= 0 && search_length() % kSearchCycle != kSearchCycle - 1;
}

double Exploration::search_correlation() const {
  return kSearchCorrelations[search_length() / kSearchCycle % kSearchCorrelations.size()];
}

Noise Exploration::noise() const {
  if (searching()) return {kSearchWidening * first_sigma_, search_correlation()};
  return {sigma_, correlation_};
}

bool Exploration::observe(bool informative, double mean_reward) {
  const bool adapts = !searching() && (informative || !informed_);
  if (informative) {
    correlation_ *= kCorrelationDecay;
    if (search_length() >= 0) sigma_ = first_sigma_, correlation_ = search_correlation();
    informed_ = true;
    blank_batches_ = 0;
  } else if (!informed_ || mean_reward <= 0) {  // a steady reward for staying alive is no drought
    ++blank_batches_;
  }
  return adapts;
}

void Exploration::adapt(const Samples& samples, const Vector& slopes, const Vector& floor,
                        double bonus, const ActionRange& range) {
  for (Index a = 0; a < sigma_.size(); ++a) {
    const double gradient =
        samples.advantages.dot(samples.noise.col(a).cwiseAbs2()) / (2 * samples.noise.rows());
    // A σ near the bounds' size needs no support: it would teach the mean to hide beyond them.
    const double support =
        kSlopeWeight * slopes[a] / (1 + sigma_[a] / (kSlopeReach * range.widest[a]));
    const double change = gradient + support + bonus;
    // Wide noise that clearly does harm is cut at once, for the same reason.
    const double cut =
        kWideSigmaRate * sigma_[a] / range.widest[a] * std::min(change + kClearHarm, 0.0);
    const double least = std::min(kRiseToFloor * sigma_[a], floor[a]);
    sigma_[a] =
        std::clamp(std::max(sigma_[a] * std::exp(std::max(kSigmaRate * change + cut, -1.0)), least),
                   1e-9 * range.unit[a], range.widest[a]);
  }
}

}  // namespace klrl
