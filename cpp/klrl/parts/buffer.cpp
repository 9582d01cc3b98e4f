#include "klrl/parts/buffer.hpp"

#include <algorithm>
#include <limits>
#include <string_view>

#include "klrl/support/memory.hpp"
#include "klrl/support/require.hpp"

namespace klrl {
namespace {

// Forgetting rebuilds the table, so a full buffer drops 1/kForgottenPart of itself at once.
constexpr Index kForgottenPart = 8;

template <class T>
std::size_t hash_of_bytes(const T* values, Index count) {
  return std::hash<std::string_view>()({reinterpret_cast<const char*>(values), count * sizeof(T)});
}

}  // namespace

Buffer::Buffer(Index observation_size, Index action_count, Index action_size, Index capacity)
    : observation_size_(observation_size),
      action_count_(action_count),
      action_size_(action_size),
      capacity_(capacity) {
  require(observation_size > 0 && capacity > 0 && std::min(action_count, action_size) == 0 &&
              std::max(action_count, action_size) > 0,
          "a buffer needs observations, a capacity, and one kind of action");
}

Buffer::Buffer(const State& state)
    : Buffer(state.matrix("observations").cols(), state.count("action_count"),
             state.count("action_size"), state.count("capacity")) {
  const Matrix& observations = state.matrix("observations");
  const Index states = observations.rows();
  require_memory(2.0 * states * action_count_, "the buffer");
  ActionMask legal(states * action_count_, 1);
  for (const Index entry : state.indices("illegal")) {
    require(entry >= 0 && entry < std::ssize(legal), "the buffer masks an unknown action");
    legal[entry] = 0;
  }
  for (Index i = 0; i < states; ++i) {
    require(intern(&observations(i, 0), legal.data() + i * action_count_) == i,
            "the buffer holds a state twice");
  }
  const Vector& rewards = state.vector("rewards");
  const Index n = rewards.size();
  const Matrix& actions = state.matrix("actions", n, action_width());
  require(observations.allFinite() && rewards.allFinite() && actions.allFinite(),
          "the buffer must be finite");
  require(action_count_ == 0 || (actions.array() >= 0 && actions.array() < action_count_).all(),
          "a transition of the buffer names an unknown action");
  actions_.assign(actions.data(), actions.data() + actions.size());
  const Indices &from = state.indices("states", n), &to = state.indices("next_states", n),
                &endings = state.indices("endings", n);
  const Vector& returns = state.vector("episode_returns", n);
  for (Index t = 0; t < n; ++t) {
    require(std::min(from[t], to[t]) >= 0 && std::max(from[t], to[t]) < states,
            "a transition of the buffer names an unknown state");
    transitions_.push_back({from[t], to[t], rewards[t], Ending{endings[t]}, returns[t]});
  }
  added_ = state.count("added");
}

State Buffer::state() const {
  Indices illegal, from, to, endings;
  for (Index entry = 0; entry < std::ssize(legal_); ++entry) {
    if (!legal_[entry]) illegal.push_back(entry);
  }
  Vector rewards(size()), returns(size());
  for (Index t = 0; const Transition& transition : transitions_) {
    from.push_back(transition.state);
    to.push_back(transition.next);
    endings.push_back(static_cast<Index>(transition.ending));
    rewards[t] = transition.reward;
    returns[t++] = transition.episode_return;
  }
  return State()
      .set("action_count", action_count_)
      .set("action_size", action_size_)
      .set("capacity", capacity_)
      .set("added", added_)
      .set("observations", Matrix(observations()))
      .set("illegal", std::move(illegal))
      .set("states", std::move(from))
      .set("next_states", std::move(to))
      .set("actions", Matrix(actions()))
      .set("rewards", std::move(rewards))
      .set("endings", std::move(endings))
      .set("episode_returns", std::move(returns));
}

void Buffer::require_spaces(const Spaces& spaces) const {
  require(spaces.observation_size == observation_size_ && spaces.action_count == action_count_ &&
              spaces.action_size() == action_size_,
          "the buffer is for other observations or actions than the environment's");
}

bool Buffer::holds(Index state, const double* observation, const std::uint8_t* legal) const {
  return std::equal(observation, observation + observation_size_,
                    &observations_[state * observation_size_]) &&
         std::equal(legal, legal + action_count_, this->legal(state));
}

Index Buffer::append_state(const double* observation, const std::uint8_t* legal) {
  const Index state = state_count();
  legal_.resize(state * action_count_);  // in case memory ran out in the last call
  legal_.insert(legal_.end(), legal, legal + action_count_);
  observations_.insert(observations_.end(), observation, observation + observation_size_);
  return state;
}

Index Buffer::intern(const double* observation, const std::uint8_t* legal) {
  const Index last = state_count() - 1;
  if (last >= 0 && holds(last, observation, legal)) return last;
  if (action_count_ == 0) return append_state(observation, legal);
  const std::size_t hash =
      hash_of_bytes(observation, observation_size_) ^ hash_of_bytes(legal, action_count_);
  for (auto [entry, end] = states_by_hash_.equal_range(hash); entry != end; ++entry) {
    if (holds(entry->second, observation, legal)) return entry->second;
  }
  return states_by_hash_.emplace(hash, append_state(observation, legal))->second;
}

void Buffer::add(const Transition& transition, const double* action) {
  actions_.resize(size() * action_width());  // in case memory ran out in the last call
  actions_.insert(actions_.end(), action, action + action_width());
  transitions_.push_back(transition);
  ++added_;
  if (size() > capacity_) *this = latest(capacity_ - capacity_ / kForgottenPart);
}

void Buffer::redirect_last(Index state) {
  require(size() > 0, "the buffer is empty");
  transitions_.back().next = state;
}

void Buffer::finish_episode(Index steps, double episode_return) {
  for (Index t = std::max<Index>(size() - steps, 0); t < size(); ++t) {
    transitions_[t].episode_return = episode_return;
  }
}

void Buffer::extend(const Buffer& other, Index first, Index count) {
  require(&other != this && other.observation_size_ == observation_size_ &&
              other.action_count_ == action_count_ && other.action_size_ == action_size_,
          "a buffer can be extended only by another, of the same spaces");
  require(first >= 0 && count >= 0 && count <= other.size() - first, "the buffer has only ",
          other.size(), " transitions");
  for (Index t = first; t < first + count; ++t) {
    Transition moved = other.transitions_[t];
    for (Index* state : {&moved.state, &moved.next}) {
      *state = intern(&other.observations_[*state * observation_size_], other.legal(*state));
    }
    add(moved, &other.actions_[t * action_width()]);
  }
}

Buffer Buffer::latest(Index count) const {
  count = std::clamp<Index>(count, 0, std::min(size(), capacity_));
  Buffer copy(observation_size_, action_count_, action_size_, capacity_);
  copy.transitions_.reserve(count);
  copy.extend(*this, size() - count, count);
  copy.added_ = added_;
  return copy;
}

Vector discounted_sums(Vector terms, ConstVectorRef decays) {
  require(terms.size() == decays.size(), "there must be a decay for each term");
  for (Index t = terms.size() - 2; t >= 0; --t) terms[t] += decays[t] * terms[t + 1];
  return terms;
}

}  // namespace klrl
