// Acting on a kernel function, and recording what happens.
#pragma once

#include <optional>

#include "klrl/envs/actor.hpp"
#include "klrl/parts/buffer.hpp"
#include "klrl/parts/kernel_function.hpp"
#include "klrl/support/random.hpp"

namespace klrl {

// a = f(x) + σεₜ, where εₜ = ρεₜ₋₁ + √(1 − ρ²)·N(0, I). The function must outlive the actor.
class GaussianActor : public Actor {
 public:
  GaussianActor(const KernelFunction& mean, Vector sigma, double correlation);

  void require_spaces(const Spaces& spaces) const override;
  void restart(std::uint64_t seed) override;
  Outcome step(Environment& environment) override;

 private:
  const KernelFunction& mean_;
  Vector sigma_;
  double correlation_;
  bool explores_;
  Random random_;
  Vector scratch_, noise_, action_;
};

// The first of the legal actions of highest value. The function must outlive the actor.
//
// With an `epsilon` it is temporally extended ε-greedy, and breaks ties at random. With chance ε a
// step starts a run of one random action. A run lasts more than n steps with probability 1/n, and
// so explores further than independent random actions do.
class GreedyActor : public Actor {
 public:
  GreedyActor(const KernelFunction& values, std::optional<double> epsilon);

  void require_spaces(const Spaces& spaces) const override;
  void restart(std::uint64_t seed) override;
  Outcome step(Environment& environment) override;

 private:
  Index best_from(Index first, const Environment& environment);

  const KernelFunction& function_;
  std::optional<double> epsilon_;
  double run_left_ = 0;
  Index run_action_ = 0;
  Random random_;
  Vector scratch_, values_;
};

// Adds the actor's steps to the buffer: `least` of them, and then to the segment's end, but never
// more than `most`. It goes on with a running segment, and numbers new ones from `segment` of
// `seed`. Returns the return of each segment that it finishes.
std::vector<double> collect(Actor& actor, Environment& environment, Buffer& buffer,
                            std::uint64_t seed, Index segment, Index least, Index most);

}  // namespace klrl
