#include "klrl/policy/roll_out.hpp"

#include <algorithm>

#include "klrl/support/require.hpp"

namespace klrl {

RollOut::RollOut(Environment& environment, EpisodeSeed seed, Experience& experience)
    : environment_(environment), experience_(experience), random_(seed.exploration) {
  mean_ = noise_ = action_ = Vector::Zero(experience.action_size());
  environment.reset(seed.reset);
  experience.start_run(environment.observation());
}

void RollOut::step(const KernelPolicy& policy, const Noise& noise) {
  const Spaces& spaces = environment_.spaces();
  kernel_row_.resize(padded(policy.dictionary().size()));
  policy.mean(environment_.observation().data(), kernel_row_.data(), mean_.data());
  const double kept = steps_ > 0 ? noise.correlation : 0, fresh = std::sqrt(1 - kept * kept);
  for (Index a = 0; a < action_.size(); ++a) {
    noise_[a] = noise.sigma[a] > 0 ? kept * noise_[a] + fresh * random_.normal() : 0;
    action_[a] = std::clamp(mean_[a] + noise.sigma[a] * noise_[a], spaces.action_low[a],
                            spaces.action_high[a]);
  }
  const Outcome outcome = environment_.step(action_.data());
  const RowKind reached = outcome.terminated  ? RowKind::kTerminal
                          : outcome.truncated ? RowKind::kTruncated
                                              : RowKind::kCut;
  experience_.add_step(mean_, noise_, action_, outcome.reward, environment_.observation(), reached);
  ++steps_;
  return_ += outcome.reward;
  done_ = outcome.done();
  if (done_) experience_.finish_episode(steps_, return_);
}

Experience roll_out(const KernelPolicy& policy, const Vector& sigma, Environment& environment,
                    std::uint64_t seed, Index episode) {
  policy.require_spaces(environment.spaces());
  require(sigma.size() == policy.centre().size() && sigma.allFinite() && sigma.minCoeff() >= 0,
          "noise needs a standard deviation for each action");
  Experience experience(policy.dictionary().dimension(), sigma.size());
  const Noise noise{sigma};
  for (RollOut run(environment, {seed, episode}, experience); !run.done();) run.step(policy, noise);
  return experience;
}

}  // namespace klrl
