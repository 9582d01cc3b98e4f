#include "klrl/envs/actor.hpp"

#include "klrl/support/memory.hpp"
#include "klrl/support/random.hpp"
#include "klrl/support/require.hpp"

namespace klrl {

Vector run_episodes(Actor& actor, Environment& environment, std::uint64_t seed, Index first,
                    Index count) {
  require(count >= 0, "the number of episodes is negative");
  require_memory(24.0 * count, "the episodes' returns");
  actor.require_spaces(environment.spaces());
  Vector returns = Vector::Zero(count);
  for (Index episode = 0; episode < count; ++episode) {
    environment.reset(EpisodeSeed(seed, first + episode).reset);
    for (Outcome outcome; !outcome.done(); returns[episode] += outcome.reward) {
      outcome = actor.step(environment);
    }
  }
  return returns;
}

}  // namespace klrl
