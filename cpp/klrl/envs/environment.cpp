#include "klrl/envs/environment.hpp"

#include <algorithm>
#include <cmath>
#include <string>
#include <utility>

#include "klrl/support/interrupt.hpp"
#include "klrl/support/memory.hpp"
#include "klrl/support/require.hpp"

namespace klrl {
namespace {

constexpr Index kStepsBetweenPolls = 16;

}  // namespace

Spaces continuous_spaces(Index observation_size, Index action_size, double bound) {
  return {observation_size, 0, Vector::Constant(action_size, -bound),
          Vector::Constant(action_size, bound), false};
}

Spaces discrete_spaces(Index observation_size, Index action_count, bool has_afterstates) {
  return {observation_size, action_count, {}, {}, has_afterstates};
}

Environment::Environment(Spaces spaces) : spaces_(std::move(spaces)) {
  require(spaces_.observation_size > 0, "an environment needs at least one observed value");
  require(spaces_.action_count >= 0 && (spaces_.action_count > 0) != (spaces_.action_size() > 0),
          "an environment needs either discrete or continuous actions");
  require(spaces_.action_high.size() == spaces_.action_size() &&
              (spaces_.action_low.array() <= spaces_.action_high.array()).all(),
          "each action needs a lower bound that is at most its upper bound");
  require_memory(8.0 * spaces_.observation_size + spaces_.action_count, "the environment");
  observation_.setZero(spaces_.observation_size);
  legal_.assign(spaces_.action_count, 1);
  clipped_.resize(spaces_.action_size());
  last_action_.setZero(std::max<Index>(spaces_.action_size(), 1));
}

void Environment::reset(std::uint64_t seed) {
  abandon();
  episode_ = segment_ = {};
  ++log_.resets;
  ++log_.segments;
  start(seed);
  check_state("reset", true);
  running_ = true;
}

void Environment::begin_segment(std::uint64_t seed) {
  if (!std::exchange(paused_, false)) return reset(seed);
  segment_ = {};
  ++log_.segments;
  running_ = true;
}

Outcome Environment::step(const double* action) {
  require(spaces_.action_count == 0, "this environment takes a discrete action");
  for (Index i = 0; i < clipped_.size(); ++i) {
    require(!std::isnan(action[i]), "the action is NaN");
    last_action_[i] = action[i];
    clipped_[i] = std::clamp(action[i], spaces_.action_low[i], spaces_.action_high[i]);
  }
  return advance_and_log(clipped_.data());
}

Outcome Environment::step(Index action) {
  require(action >= 0 && action < spaces_.action_count, "action ", action, " is not one of the ",
          spaces_.action_count, " discrete actions");
  last_action_[0] = static_cast<double>(action);
  return advance_and_log(last_action_.data());
}

Outcome Environment::advance_and_log(const double* action) {
  require(log_.segments > 0 || running_, "reset the environment before stepping it");
  if (log_.steps % kStepsBetweenPolls == 0) check_interrupt();
  ++log_.steps;
  ++episode_.steps;
  ++segment_.steps;
  Outcome outcome = advance(action);
  if (!std::isfinite(outcome.reward)) {
    throw EnvError("the environment's step returned the reward " + std::to_string(outcome.reward) +
                   " at step " + std::to_string(episode_.steps) + " of an episode");
  }
  outcome.truncated |= time_limit_ > 0 && episode_.steps >= time_limit_;
  check_state("step", !outcome.done());
  episode_.reward += outcome.reward;
  segment_.reward += outcome.reward;
  paused_ = !outcome.done() && segment_.steps == segment_limit_;
  outcome.truncated |= paused_;
  if (outcome.done() && std::exchange(running_, false)) {
    log_.segment_ends.push_back(log_.steps);
    log_.segment_returns.push_back(segment_.reward);
    if (!paused_) {
      log_.ends.push_back(log_.steps);
      log_.returns.push_back(episode_.reward);
    }
  }
  return outcome;
}

void Environment::check_state(const char* call, bool running) const {
  const auto fail = [&](const char* what) {
    throw EnvError(std::string("the environment's ") + call + what + " at step " +
                   std::to_string(episode_.steps) + " of an episode");
  };
  for (const double value : observation_) {
    if (!std::isfinite(value)) fail(" returned an observation with NaN or infinity");
  }
  if (running && !legal_.empty() && std::find(legal_.begin(), legal_.end(), 1) == legal_.end()) {
    fail(" left no legal action");
  }
}

void Environment::afterstates(const double*, MatrixRef, ActionMask&) const {
  refuse("this environment has no afterstates");
}

EpisodeLog Environment::take_log() { return std::exchange(log_, {}); }

}  // namespace klrl
