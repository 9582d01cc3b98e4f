#include "klrl/fitted_q/refit.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "klrl/dictionary/pivoting.hpp"
#include "klrl/fitted_q/regression.hpp"
#include "klrl/fitted_q/relevance.hpp"
#include "klrl/support/require.hpp"

namespace klrl {
namespace {

// The dictionary.
constexpr double kPointsPerRootStep = 3;
constexpr double kFewestPoints = 64;
constexpr double kMostInverseEntries = 8e6;  // over all actions
constexpr double kCandidatesPerPoint = 2;
constexpr double kPivotNovelty = 1e-4;

// The priors, in spreads of the observed returns from the best of them.
constexpr double kOptimism = 0.3, kPessimism = 0.8;
constexpr double kRoundingSpread = 1e-6;

// The share of the prior's variance that is each action's own. One step changes a continuous state
// little, whatever the action, but it may change a discrete one entirely.
constexpr double kActionVariance = 0.12, kDiscreteActionVariance = 0.5;

constexpr int kExplorerIterations = 8, kCautiousIterations = 20;
constexpr double kPolicyMemory = 0.5;

// The targets come from the fit itself, so they look far cleaner to it than they are.
constexpr double kNoiseInflation = 30;
constexpr double kLeastNoise = 1e-4, kMostNoise = 10;

// A fit costs states·points², so a problem with few distinct states affords a point for each.
Index dictionary_budget(const Replay& replay, Index max_size) {
  const double affordable = kPointsPerRootStep * replay.size() / std::sqrt(replay.state_count());
  const double storable = std::sqrt(kMostInverseEntries / replay.action_count());
  return std::min<double>({std::max(affordable, kFewestPoints), storable, 1.0 * max_size});
}

// Pivoting through all states would spend the points on outliers, so it gets a small sample.
Dictionary sampled_dictionary(const Kernel& kernel, const Matrix& inputs, Index size,
                              Random& random) {
  Indices rows(inputs.rows());
  std::iota(rows.begin(), rows.end(), 0);
  const Index count = std::min<Index>(inputs.rows(), kCandidatesPerPoint * size);
  for (Index i = 0; i < count; ++i) std::swap(rows[i], rows[i + random.below(inputs.rows() - i)]);
  rows.resize(count);
  Dictionary dictionary(kernel, inputs.cols());
  admit_pivots(dictionary, Matrix(inputs(rows, Eigen::placeholders::all)), kPivotNovelty, size,
               Interrupt::kPoll);
  return dictionary;
}

// The noise is relative to this, so a kernel's variance has no effect.
double mean_prior_variance(const Dictionary& dictionary) {
  if (dictionary.size() == 0) return 1;
  return gram_diagonal<double>(dictionary.kernel(), dictionary.points()).mean();
}

std::vector<ReplayValues> values_of_heads(const QModel& model, const Replay& replay,
                                          const Visits& visits) {
  constexpr Index kStatesAtOnce = 1024;
  std::vector<ReplayValues> heads(kHeadCount, {replay, visits, 0});
  for (Index first = 0; first < replay.state_count(); first += kStatesAtOnce) {
    const Index count = std::min(kStatesAtOnce, replay.state_count() - first);
    const Matrix q = model.values(replay.observations().middleRows(first, count));
    for (Index i = 0; i < count; ++i) {
      for (Index head = 0; head < kHeadCount; ++head) {
        heads[head].set(replay, visits, first + i, &q(i, head * replay.action_count()));
      }
    }
    check_interrupt();
  }
  return heads;
}

struct QPriors {
  double optimistic, pessimistic, unit;
};

QPriors priors_from(ValueRange returns) {
  const double spread = returns.high - returns.low, size = std::abs(returns.high);
  if (spread > kRoundingSpread * size) {
    // An ending is worth 0, and may not have been found yet.
    return {std::max(returns.high + kOptimism * spread, 0.0), returns.high - kPessimism * spread,
            spread};
  }
  // Nothing has made a difference so far, and any margin explores alike.
  const double unit = size > 0 ? size : 1;
  return {returns.high + unit, returns.high - kPessimism * unit, unit};
}

}  // namespace

QModel refit(const Replay& replay, const QModel& previous, const FitSettings& settings,
             std::uint64_t seed) {
  previous.require_sizes(replay.dimension(), replay.action_count());
  require(replay.size() > 0, "the replay is empty");
  require(settings.gamma >= 0 && settings.gamma < 1, "gamma must be in [0, 1)");
  require(settings.max_size > 0, "max_size must be positive");
  Random random(seed);
  Hyperparameters hyper = previous.hyperparameters();

  const Indices continuous = continuous_columns(replay.observations());
  Scaling scaling = fit_scaling(replay.observations(), continuous, hyper.relevance);
  const Matrix inputs = scaling.apply(replay.observations());
  const Dictionary dictionary = sampled_dictionary(
      settings.kernel, inputs, dictionary_budget(replay, settings.max_size), random);
  const double variance = mean_prior_variance(dictionary);
  const Visits visits(replay);
  const ActionRegression regression(replay, visits, dictionary, inputs, hyper.noise * variance,
                                    continuous.empty() ? kDiscreteActionVariance : kActionVariance);

  const ValueRange observed = observed_returns(replay, settings.gamma);
  const ValueRange possible = possible_returns(replay, settings.gamma);
  const QPriors priors = priors_from(observed);
  const bool rewarded = possible.high > possible.low;
  // Values from before the first reward are in no unit at all.
  const bool afresh = previous.size() == 0 || (rewarded && !hyper.rewarded);
  hyper.rewarded = rewarded;
  std::vector<ReplayValues> values =
      afresh ? std::vector<ReplayValues>(kHeadCount, {replay, visits, observed.high})
             : values_of_heads(previous, replay, visits);

  std::vector<QWeights> weights(kHeadCount);
  Vector targets;
  const auto iterate = [&](Head head, int iterations, double prior) {
    const ValueRange bounds{possible.low, std::max(possible.high, prior)};
    for (int i = 0; i < iterations; ++i) {
      check_interrupt();
      targets = backup(replay, visits, values[head], settings.gamma, bounds);
      weights[head] = regression.fit(targets, prior, priors.unit);
      regression.evaluate(weights[head], values[head]);
    }
  };
  iterate(kExplorer, kExplorerIterations, priors.optimistic);
  iterate(kCautious, kCautiousIterations, priors.pessimistic);

  const double noise = regression.estimate_noise(targets, weights[kCautious], values[kCautious]);
  if (rewarded && std::isfinite(noise)) {
    const double halfway = std::sqrt(hyper.noise * kNoiseInflation * noise / variance);
    hyper.noise = std::clamp(halfway, kLeastNoise, kMostNoise);
  }

  // The old policy lives on other points, so its difference from the new one is regressed.
  weights[kPolicy] = weights[kCautious];
  if (!afresh) {
    const Vector difference = (values[kPolicy].taken - values[kCautious].taken)(visits.pair);
    weights[kPolicy].actions += kPolicyMemory * regression.fit(difference, 0, priors.unit).actions;
  }

  const Index actions = replay.action_count();
  Matrix stacked(dictionary.size(), kHeadCount * actions);
  Vector offsets(kHeadCount * actions);
  for (Index head = 0; head < kHeadCount; ++head) {
    stacked.middleCols(head * actions, actions) = weights[head].actions.transpose();
    offsets.segment(head * actions, actions).setConstant(weights[head].offset);
  }
  if (settings.learns_relevance) {
    update_relevance(hyper.relevance, dictionary,
                     dictionary.coefficients(weights[kCautious].shared), inputs, continuous,
                     random);
  }
  return {
      settings.kernel,     std::move(scaling),
      dictionary.points(), priors.unit * dictionary.coefficients(std::move(stacked)).transpose(),
      std::move(offsets),  std::move(hyper)};
}

bool has_flat_rewards(const Replay& replay) {
  const Transition* seen = nullptr;
  for (const Transition& step : replay.transitions()) {
    if (step.terminated) continue;
    if (seen && seen->reward != step.reward) return false;
    seen = &step;
  }
  return true;
}

}  // namespace klrl
