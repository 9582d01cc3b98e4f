// A fixed policy, as evaluation and the learners run it.
#pragma once

#include "klrl/envs/environment.hpp"

namespace klrl {

class Actor {
 public:
  virtual ~Actor() = default;

  // Throws unless the policy can act in these spaces.
  virtual void require_spaces(const Spaces& spaces) const = 0;

  // Seeds any exploration, before a run of steps.
  virtual void restart(std::uint64_t /*seed*/) {}

  // Takes the policy's action in the environment's current state.
  virtual Outcome step(Environment& environment) = 0;
};

// The returns of episodes first … first + count − 1 of `seed`.
Vector run_episodes(Actor& actor, Environment& environment, std::uint64_t seed, Index first,
                    Index count);

}  // namespace klrl
