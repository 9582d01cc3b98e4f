// Natural actor-critic in a reproducing kernel Hilbert space: the learner behind KernelPG.
#pragma once

#include <optional>

#include "klrl/policy/critic.hpp"
#include "klrl/policy/exploration.hpp"
#include "klrl/policy/scales.hpp"

namespace klrl {

class ActorCritic {
 public:
  struct Settings {
    bool adapts_kernel;   // or keeps the starting policy's
    bool narrows_kernel;  // or only ever widens it
    double step_size;     // of the first steps, in units of σ
    double discount;      // 0 to take it from the episodes' length
    Index max_size;       // of the policy's dictionary
  };

  // σ defaults to starting_sigma().
  ActorCritic(KernelPolicy start, ActionRange range, std::optional<Vector> sigma,
              Settings settings);
  explicit ActorCritic(const State& state);
  State state() const;

  const KernelPolicy& policy() const { return actor_.policy(); }
  const Vector& sigma() const { return exploration_.sigma(); }
  double discount() const;
  // The last few batches, and the one that is being collected.
  const Experience& recent() const { return recent_; }

  // Runs episodes of `seed`, from number `episode` on, until `steps` steps have been taken.
  void learn(Environment& environment, std::uint64_t seed, Index episode, Index steps);

  // Learns from episodes run elsewhere, if the present policy was their mean. Returns whether so.
  bool reuse(const Experience& episodes);

  // A new learner, by default with these settings, which keeps the kernel of the policy that it
  // starts from.
  ActorCritic restarted(KernelPolicy start, std::optional<Vector> sigma,
                        std::optional<double> step_size) const;

 private:
  void require_consistent() const;
  Index pending_rows() const { return recent_.rows() - batch_starts_.back(); }
  Index batch_size() const;
  Index critic_size() const;
  void update();
  void forget_old_batches();
  void refresh_dictionaries();
  void improve_policy(const Batch& batch, const Vector& advantage, bool informative);

  Settings settings_;
  ActionRange range_;
  NaturalGradient actor_;
  Critic critic_;
  Exploration exploration_;
  Refresh actor_refresh_, critic_refresh_;
  Experience recent_;
  Indices batch_starts_{0};  // rows of recent_; the last batch is still being collected
  Index updates_ = 0;
  Index progress_ = 0;          // steps in informative batches, which all schedules follow
  Index held_updates_ = 0;      // the policy does not move in the first ones
  Index longest_episode_ = 0;   // in steps
  double advantage_scale_ = 0;  // of the last informative batch
};

}  // namespace klrl
