// Runs a Gaussian kernel policy through an episode, and records it.
#pragma once

#include "klrl/policy/experience.hpp"
#include "klrl/policy/kernel_policy.hpp"
#include "klrl/support/random.hpp"

namespace klrl {

// Exploration σ·εₜ, where εₜ = ρεₜ₋₁ + √(1 − ρ²)·N(0, I).
struct Noise {
  Vector sigma;
  double correlation = 0;
};

// One episode, a step at a time, so that the policy may change on the way.
class RollOut {
 public:
  // Resets the environment. It and `experience` must outlive the roll-out.
  RollOut(Environment& environment, EpisodeSeed seed, Experience& experience);

  bool done() const { return done_; }
  Index steps() const { return steps_; }
  void step(const KernelPolicy& policy, const Noise& noise);

 private:
  Environment& environment_;
  Experience& experience_;
  Random random_;
  Vector kernel_row_, mean_, noise_, action_;
  Index steps_ = 0;
  double return_ = 0;
  bool done_ = false;
};

// Episode number `episode` of `seed`, with independent noise of standard deviation `sigma`.
Experience roll_out(const KernelPolicy& policy, const Vector& sigma, Environment& environment,
                    std::uint64_t seed, Index episode);

}  // namespace klrl
