#include "klrl/fitted_q/replay.hpp"

#include <algorithm>
#include <string_view>

#include "klrl/support/memory.hpp"
#include "klrl/support/require.hpp"

namespace klrl {
namespace {

// Forgetting rebuilds the table, so it takes this part of the replay at a time.
constexpr Index kForgottenPart = 8;

template <class T>
std::size_t hash_of_bytes(const T* values, Index count) {
  return std::hash<std::string_view>()({reinterpret_cast<const char*>(values), count * sizeof(T)});
}

}  // namespace

Replay::Replay(Index dimension, Index action_count, Index capacity)
    : dimension_(dimension), action_count_(action_count), capacity_(capacity) {
  require(dimension > 0 && action_count > 0 && capacity > 0, "a replay's sizes must be positive");
}

Replay::Replay(const State& state)
    : Replay(state.matrix("observations").cols(), state.count("action_count"),
             state.count("capacity")) {
  const Matrix& observations = state.matrix("observations");
  const Index states = observations.rows();
  require_memory(2.0 * states * action_count_, "the replay");
  ActionMask legal(states * action_count_, 1);
  for (const Index entry : state.indices("illegal")) {
    require(entry >= 0 && entry < std::ssize(legal), "the replay masks an unknown action");
    legal[entry] = 0;
  }
  for (Index i = 0; i < states; ++i) {
    require(intern(&observations(i, 0), &legal[i * action_count_]) == i,
            "the replay holds a state twice");
  }
  const Vector& rewards = state.vector("rewards");
  const Index n = rewards.size();
  require(observations.allFinite() && rewards.allFinite(), "the replay must be finite");
  const Indices &from = state.indices("states", n), &to = state.indices("next_states", n),
                &actions = state.indices("actions", n), &ended = state.indices("terminated", n);
  for (Index t = 0; t < n; ++t) {
    require(std::min({from[t], to[t], actions[t]}) >= 0 && std::max(from[t], to[t]) < states &&
                actions[t] < action_count_,
            "a transition of the replay names an unknown state or action");
    transitions_.push_back({from[t], actions[t], to[t], rewards[t], ended[t] != 0});
  }
  added_ = state.count("added");
}

State Replay::state() const {
  Indices illegal, from, to, actions, ended;
  for (Index entry = 0; entry < std::ssize(legal_); ++entry) {
    if (!legal_[entry]) illegal.push_back(entry);
  }
  Vector rewards(size());
  for (const Transition& transition : transitions_) {
    rewards[std::ssize(from)] = transition.reward;
    from.push_back(transition.state);
    to.push_back(transition.next);
    actions.push_back(transition.action);
    ended.push_back(transition.terminated);
  }
  return State()
      .set("action_count", action_count_)
      .set("capacity", capacity_)
      .set("added", added_)
      .set("observations", Matrix(observations()))
      .set("illegal", std::move(illegal))
      .set("states", std::move(from))
      .set("next_states", std::move(to))
      .set("actions", std::move(actions))
      .set("rewards", std::move(rewards))
      .set("terminated", std::move(ended));
}

Index Replay::intern(const double* observation, const std::uint8_t* legal) {
  const std::size_t hash =
      hash_of_bytes(observation, dimension_) ^ hash_of_bytes(legal, action_count_);
  for (auto [entry, end] = states_by_hash_.equal_range(hash); entry != end; ++entry) {
    const Index known = entry->second;
    if (std::equal(observation, observation + dimension_, &observations_[known * dimension_]) &&
        std::equal(legal, legal + action_count_, this->legal(known))) {
      return known;
    }
  }
  const Index state = state_count();
  legal_.resize(state * action_count_);  // in case memory ran out in the last call
  legal_.insert(legal_.end(), legal, legal + action_count_);
  observations_.insert(observations_.end(), observation, observation + dimension_);
  states_by_hash_.emplace(hash, state);
  return state;
}

void Replay::add(const Transition& transition) {
  transitions_.push_back(transition);
  ++added_;
  if (size() > capacity_) forget_oldest();
}

void Replay::forget_oldest() {
  Replay kept(dimension_, action_count_, capacity_);
  const auto moved = [&](Index state) {
    return kept.intern(&observations_[state * dimension_], legal(state));
  };
  for (Index t = size() - capacity_ + capacity_ / kForgottenPart; t < size(); ++t) {
    const Transition& old = transitions_[t];
    kept.transitions_.push_back(
        {moved(old.state), old.action, moved(old.next), old.reward, old.terminated});
  }
  kept.added_ = added_;
  *this = std::move(kept);
}

}  // namespace klrl
