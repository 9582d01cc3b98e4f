#include "klrl/parts/acting.hpp"

#include <algorithm>
#include <limits>

#include "klrl/support/require.hpp"

namespace klrl {
namespace {

void require_sizes(const KernelFunction& function, Index observed, Index actions) {
  require(function.dimension() == observed && function.outputs() == actions, "the policy maps ",
          function.dimension(), " observed values to ", function.outputs(),
          " actions, but the environment has ", observed, " and ", actions);
}

Index random_legal_action(const ActionMask& legal, Random& random) {
  Index skipped = random.below(std::ranges::count(legal, 1)), action = 0;
  while (!legal[action] || skipped-- > 0) ++action;
  return action;
}

}  // namespace

GaussianActor::GaussianActor(const KernelFunction& mean, Vector sigma, double correlation)
    : mean_(mean),
      sigma_(std::move(sigma)),
      correlation_(correlation),
      explores_(!sigma_.isZero(0)),
      scratch_(mean.new_scratch()),
      noise_(Vector::Zero(mean.outputs())),
      action_(mean.outputs()) {
  require(sigma_.size() == mean.outputs() && sigma_.allFinite() && std::abs(correlation) <= 1,
          "noise needs a standard deviation for each action, and a correlation within ±1");
}

void GaussianActor::require_spaces(const Spaces& spaces) const {
  require_sizes(mean_, spaces.observation_size, spaces.action_size());
}

void GaussianActor::restart(std::uint64_t seed) {
  random_ = Random(seed);
  for (double& noise : noise_) noise = random_.normal();
}

Outcome GaussianActor::step(Environment& environment) {
  mean_.values(environment.observation().data(), scratch_, action_.data());
  const double fresh = std::sqrt(1 - correlation_ * correlation_);
  for (Index a = 0; explores_ && a < action_.size(); ++a) {
    noise_[a] = correlation_ * noise_[a] + fresh * random_.normal();
    action_[a] += sigma_[a] * noise_[a];
  }
  return environment.step(action_.data());
}

GreedyActor::GreedyActor(const KernelFunction& values, std::optional<double> epsilon)
    : function_(values),
      epsilon_(epsilon),
      scratch_(values.new_scratch()),
      values_(values.outputs()) {}

void GreedyActor::require_spaces(const Spaces& spaces) const {
  require_sizes(function_, spaces.observation_size, spaces.action_count);
}

void GreedyActor::restart(std::uint64_t seed) {
  random_ = Random(seed);
  run_left_ = 0;
}

// Ties go to the first action from `first` on, wrapping round.
Index GreedyActor::best_from(Index first, const Environment& environment) {
  function_.values(environment.observation().data(), scratch_, values_.data());
  Index best = -1;
  for (Index i = 0; i < values_.size(); ++i) {
    const Index a = (first + i) % values_.size();
    if (environment.legal_actions()[a] && (best < 0 || values_[a] > values_[best])) best = a;
  }
  return best;
}

Outcome GreedyActor::step(Environment& environment) {
  if (!epsilon_) return environment.step(best_from(0, environment));
  const Index drawn = random_legal_action(environment.legal_actions(), random_);
  if (run_left_ <= 0 || !environment.legal_actions()[run_action_]) {
    const bool starts = random_.uniform() < *epsilon_;
    run_left_ = starts ? 1 / (1 - random_.uniform()) : 0;
    run_action_ = drawn;
  }
  return environment.step(run_left_-- > 0 ? run_action_ : best_from(drawn, environment));
}

std::vector<double> collect(Actor& actor, Environment& environment, Buffer& buffer,
                            std::uint64_t seed, Index segment, Index least, Index most) {
  actor.require_spaces(environment.spaces());
  buffer.require_spaces(environment.spaces());
  const auto current_state = [&] {
    return buffer.intern(environment.observation().data(), environment.legal_actions().data());
  };
  std::vector<double> returns;
  for (Index steps = 0; steps < std::min(least, most);) {
    if (!environment.running()) environment.begin_segment(EpisodeSeed(seed, segment++).reset);
    actor.restart(EpisodeSeed(seed, buffer.added()).exploration);
    for (; environment.running() && steps < most; ++steps) {
      const Index state = current_state();
      const Outcome outcome = actor.step(environment);
      const Ending ending = ending_of(outcome.terminated, outcome.truncated);
      buffer.add({state, current_state(), outcome.reward, ending,
                  std::numeric_limits<double>::quiet_NaN()},
                 environment.last_action().data());
    }
    if (environment.running()) break;
    returns.push_back(environment.segment().reward);
    if (!environment.paused()) {
      buffer.finish_episode(environment.episode().steps, environment.episode().reward);
    }
  }
  return returns;
}

}  // namespace klrl
