// The latest transitions, in order, over a table of states. A state is an observation with its
// legal actions. With discrete actions each is stored once, so a fit's cost follows the states.
#pragma once

#include <unordered_map>

#include "klrl/envs/environment.hpp"
#include "klrl/support/state.hpp"

namespace klrl {

enum class Ending : Index {
  kNone,
  kTerminated,  // the task ended, so the next state has no value
  kTruncated,   // the episode or its segment ended, and the next state still has one
};

inline Ending ending_of(bool terminated, bool truncated) {
  return terminated ? Ending::kTerminated : truncated ? Ending::kTruncated : Ending::kNone;
}

struct Transition {
  Index state, next;
  double reward;
  Ending ending;
  double episode_return;  // NaN until the episode has finished
};

class Buffer {
 public:
  // Either `action_count` discrete actions, or continuous ones of `action_size` values.
  Buffer(Index observation_size, Index action_count, Index action_size, Index capacity);
  explicit Buffer(const State& state);
  State state() const;

  Index observation_size() const { return observation_size_; }
  Index action_count() const { return action_count_; }
  Index size() const { return std::ssize(transitions_); }
  Index added() const { return added_; }  // forgotten transitions included
  Index state_count() const { return std::ssize(observations_) / observation_size_; }
  void require_spaces(const Spaces& spaces) const;

  const std::vector<Transition>& transitions() const { return transitions_; }
  Eigen::Map<const Matrix> observations() const {
    return {observations_.data(), state_count(), observation_size_};
  }
  // A row for each transition: the action's number, or its values before they were clipped.
  Eigen::Map<const Matrix> actions() const { return {actions_.data(), size(), action_width()}; }
  const std::uint8_t* legal(Index state) const { return legal_.data() + state * action_count_; }

  // Whether transition t + 1 follows transition t in one episode.
  bool continues(Index t) const {
    return t + 1 < size() && transitions_[t].ending == Ending::kNone &&
           transitions_[t].next == transitions_[t + 1].state;
  }

  // Finds or stores a state, and returns its number, which is valid until the next add().
  Index intern(const double* observation, const std::uint8_t* legal);

  // Past the capacity, the oldest transitions are forgotten.
  void add(const Transition& transition, const double* action);

  // Makes the last transition lead to `state`.
  void redirect_last(Index state);

  // Notes the return of the episode that the last `steps` transitions belong to.
  void finish_episode(Index steps, double episode_return);

  // Adds `count` of another buffer's transitions, from number `first` on.
  void extend(const Buffer& other, Index first, Index count);

  // A copy that holds only the last `count` transitions, and their states.
  Buffer latest(Index count) const;

 private:
  Index action_width() const { return std::max<Index>(action_size_, 1); }
  bool holds(Index state, const double* observation, const std::uint8_t* legal) const;
  Index append_state(const double* observation, const std::uint8_t* legal);

  Index observation_size_, action_count_, action_size_, capacity_, added_ = 0;
  std::vector<Transition> transitions_;
  std::vector<double> observations_, actions_;
  ActionMask legal_;
  std::unordered_multimap<std::size_t, Index> states_by_hash_;
};

// out[t] = terms[t] + decays[t]·out[t + 1]: returns, λ-returns and advantages are all such sums.
Vector discounted_sums(Vector terms, ConstVectorRef decays);

}  // namespace klrl
