// The latest transitions, over a table of distinct states. A state is an observation with its
// legal actions. Storing each once makes a fit's cost follow the states, not the steps.
#pragma once

#include <unordered_map>

#include "klrl/envs/environment.hpp"
#include "klrl/support/state.hpp"

namespace klrl {

struct Transition {
  Index state, action, next;
  double reward;
  bool terminated;
};

class Replay {
 public:
  Replay(Index dimension, Index action_count, Index capacity);
  explicit Replay(const State& state);
  State state() const;

  Index dimension() const { return dimension_; }
  Index action_count() const { return action_count_; }
  Index size() const { return std::ssize(transitions_); }
  Index added() const { return added_; }  // forgotten transitions included
  Index state_count() const { return std::ssize(observations_) / dimension_; }

  const std::vector<Transition>& transitions() const { return transitions_; }
  Eigen::Map<const Matrix> observations() const {
    return {observations_.data(), state_count(), dimension_};
  }
  const std::uint8_t* legal(Index state) const { return &legal_[state * action_count_]; }

  // Whether transition t + 1 starts where transition t ends.
  bool continues(Index t) const {
    return t + 1 < size() && !transitions_[t].terminated &&
           transitions_[t].next == transitions_[t + 1].state;
  }

  // The state's number, which holds until the next add().
  Index intern(const double* observation, const std::uint8_t* legal);

  // Past the capacity, the oldest transitions are forgotten.
  void add(const Transition& transition);

 private:
  void forget_oldest();

  Index dimension_, action_count_, capacity_, added_ = 0;
  std::vector<Transition> transitions_;
  std::vector<double> observations_;
  ActionMask legal_;
  std::unordered_multimap<std::size_t, Index> states_by_hash_;
};

}  // namespace klrl
