// Acting on a QModel, for evaluation and for filling a replay.
#pragma once

#include "klrl/envs/actor.hpp"
#include "klrl/fitted_q/q_model.hpp"
#include "klrl/fitted_q/replay.hpp"

namespace klrl {

// Takes the first of a head's best legal actions. The model must outlive it.
class QActor : public Actor {
 public:
  explicit QActor(const QModel& model, Head head = kPolicy);

  void require_spaces(const Spaces& spaces) const override;
  Outcome step(Environment& environment) override { return environment.step(choose(environment)); }

  // Ties go to the first action from `first` on, wrapping round.
  Index choose(const Environment& environment, Index first = 0);

 private:
  const QModel& model_;
  Head head_;
  Vector scratch_, values_;
};

struct Stint {
  Index steps = 0;
  double reward = 0;
  bool done = false;  // the episode ended
};

// Both go on from the environment's current state, for at most `steps` steps or to the episode's
// end, and add every transition to the replay.

// Follows the policy exactly as evaluation would.
Stint exploit(const QModel& model, Environment& environment, Replay& replay, Index steps);

// Follows the explorer. With probability `epsilon` a step starts a run of one random action, which
// lasts more than n steps with probability 1/n, and so gets further than dithering does.
Stint explore(const QModel& model, Environment& environment, Replay& replay, Index steps,
              double epsilon, std::uint64_t seed);

}  // namespace klrl
