#include "klrl/lifelong/transitions.hpp"

#include "klrl/support/memory.hpp"
#include "klrl/support/random.hpp"
#include "klrl/support/require.hpp"

namespace klrl {

Transitions::Transitions(Index observation_size, Index action_size) {
  require(observation_size > 0 && action_size > 0, "transitions need observations and actions");
  require_memory(16.0 * kCapacity * (1.0 * observation_size + action_size), "the transitions");
  inputs_.resize(kCapacity, observation_size + action_size);
  outcomes_.resize(kCapacity, observation_size + 1);
}

Transitions::Transitions(const State& state)
    : Transitions(state.matrix("outcomes").cols() - 1,
                  state.matrix("inputs").cols() - state.matrix("outcomes").cols() + 1) {
  seen_ = state.count("seen");
  inputs_.topRows(size()) = state.matrix("inputs", size());
  outcomes_.topRows(size()) = state.matrix("outcomes", size());
}

State Transitions::state() const {
  return State()
      .set("inputs", Matrix(inputs()))
      .set("outcomes", Matrix(outcomes()))
      .set("seen", seen_);
}

void Transitions::add(const Vector& observation, const double* action, const Vector& next,
                      double reward) {
  const Index row = seen_ < kCapacity ? seen_ : derive_seed(0, seen_) % (seen_ + 1);
  ++seen_;
  if (row >= kCapacity) return;
  const Index d = observation.size();
  for (Index k = 0; k < d; ++k) {
    inputs_(row, k) = observation[k];
    outcomes_(row, k) = next[k] - observation[k];
  }
  std::copy_n(action, inputs_.cols() - d, &inputs_(row, d));
  outcomes_(row, d) = reward;
}

RecordingEnvironment::RecordingEnvironment(Environment& inner, Transitions& sample)
    : Environment(inner.spaces()), inner_(inner), sample_(sample) {
  require(sample.observation_size() == spaces().observation_size &&
              sample.inputs().cols() == spaces().observation_size + spaces().action_size(),
          "the transitions are of another environment");
  set_time_limit(inner.time_limit());
}

void RecordingEnvironment::start(std::uint64_t seed) {
  inner_.reset(seed);
  observation_ = inner_.observation();
}

Outcome RecordingEnvironment::advance(const double* action) {
  const Outcome outcome = inner_.step(action);
  sample_.add(observation_, action, inner_.observation(), outcome.reward);
  observation_ = inner_.observation();
  return outcome;
}

}  // namespace klrl
