// Engel's Monte-Carlo GPTD with SARSA's control. The model is
//
//   rₜ = Q(xₜ) − γQ(xₜ₊₁) + εₜ − γεₜ₊₁        Q ~ GP(0, k),  εₜ ~ N(0, σ²)
//
// Its posterior is that of GP regression on the discounted returns, but it is updated at every
// step. Only a growing dictionary allocates.
#pragma once

#include "klrl/gp/posterior.hpp"
#include "klrl/gptd/action_values.hpp"
#include "klrl/parts/scaler.hpp"

namespace klrl {

class GpSarsa {
 public:
  struct Settings {
    double gamma, epsilon;
    double noise;  // σ², the variance of a return about its value
    double novelty;
    Index max_size;
    bool samples_posterior;  // follows one draw of the weights for each episode
    bool fits_scale;         // multiplies the kernel and the noise by the likeliest factor
  };

  // The prior, over the dictionary's points if it has any.
  GpSarsa(Dictionary dictionary, Matrix action_features, const Settings& settings);
  explicit GpSarsa(const State& state);
  State state() const;

  // A learner with these values as its prior mean, on those points that `kernel` finds novel.
  GpSarsa child(Kernel kernel, const Settings& settings) const;

  // Runs segments first, first + 1, … of `seed`, until `steps` have been taken or `segments` run.
  void learn(Environment& environment, std::uint64_t seed, Index first, Index steps,
             Index segments);

  // The greedy policy.
  ActionValues greedy() const;

  // Posterior means and, if asked, standard deviations (n × actions); NaN for illegal actions.
  // `rules` gives afterstates, and may be null without them.
  std::pair<Matrix, Matrix> predict(ConstMatrixRef states, const Environment* rules, bool with_std);

  const Dictionary& dictionary() const { return values_.dictionary(); }
  // The lowest and highest of each observed value (2 × state size), its ancestors' included.
  const Matrix& bounds() const { return range_.bounds(); }
  // The mean log density of the rewards, each predicted before it was learned.
  double log_likelihood() const;
  // The root mean square of those predictions' errors, in their standard deviations.
  double standardised_error() const { return std::sqrt(squared_errors_ / updates_); }

 private:
  void run_segment(Environment& environment, EpisodeSeed seed);
  void rank_actions(const Environment& environment);
  Index choose(const Environment& environment, Random& random, Vector& features);
  void update(double reward, double discount);
  void reserve(Index count);
  double scale() const;

  ActionValues values_;
  Posterior posterior_;
  Settings settings_;
  RunningRange range_;
  Index updates_ = 0;
  double squared_errors_ = 0, log_variances_ = 0;  // Σ d²/s and Σ log s

  // Within an episode. The vectors have spare capacity, which holds zeros.
  Vector features_, next_features_, difference_;  // ψ, ψ′, h
  Vector trace_, next_trace_;                     // p, p′
  Vector draw_;                                   // a draw of the weights, less their mean
  Vector weights_;                                // those that values_ was last given
  double greedy_margin_ = 0;                      // of the last state; see ActionValues
  double error_ = 0, decay_ = 0;                  // d, λ
};

}  // namespace klrl
