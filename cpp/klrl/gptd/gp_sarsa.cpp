#include "klrl/gptd/gp_sarsa.hpp"

#include <limits>

#include "klrl/support/memory.hpp"
#include "klrl/support/require.hpp"

namespace klrl {

GpSarsa::GpSarsa(Dictionary dictionary, Matrix action_features, const Settings& settings)
    : values_(std::move(dictionary), std::move(action_features)),
      posterior_(1, values_.size()),
      settings_(settings),
      range_(values_.state_size()) {
  require(settings.gamma >= 0 && settings.gamma <= 1 && settings.epsilon >= 0 &&
              settings.noise > 0 && std::isfinite(settings.noise) && settings.novelty >= 0,
          "the settings of GP-SARSA are out of range");
  reserve(values_.size() + 1);
}

GpSarsa::GpSarsa(const State& state)
    : GpSarsa(
          Dictionary(state.child("dictionary")), state.matrix("action_features"),
          {state.real("gamma"), state.real("epsilon"), state.real("noise"), state.real("novelty"),
           state.count("max_size"), state.flag("samples_posterior"), state.flag("fits_scale")}) {
  posterior_ = Posterior(state.child("posterior"));
  require(posterior_.size() == values_.size() && posterior_.outputs() == 1,
          "the posterior does not fit the dictionary");
  range_ = RunningRange(state.child("range"), values_.state_size());
  updates_ = state.count("updates");
  squared_errors_ = state.real("squared_errors");
  log_variances_ = state.real("log_variances");
}

State GpSarsa::state() const {
  return State()
      .set_child("dictionary", dictionary().state())
      .set_child("posterior", posterior_.state())
      .set("action_features", values_.action_features())
      .set("gamma", settings_.gamma)
      .set("epsilon", settings_.epsilon)
      .set("noise", settings_.noise)
      .set("novelty", settings_.novelty)
      .set("max_size", settings_.max_size)
      .set("samples_posterior", settings_.samples_posterior)
      .set("fits_scale", settings_.fits_scale)
      .set_child("range", range_.state())
      .set("updates", updates_)
      .set("squared_errors", squared_errors_)
      .set("log_variances", log_variances_);
}

GpSarsa GpSarsa::child(Kernel kernel, const Settings& settings) const {
  Dictionary kept(std::move(kernel), dictionary().dimension());
  kept.admit_in_order(dictionary().points(), settings.novelty, settings.max_size);
  Vector weights = padded_copy(greedy().at_points(kept.points()));
  kept.factor().solve_lower(weights.data());
  GpSarsa child(std::move(kept), values_.action_features(), settings);
  std::copy_n(weights.data(), child.values_.size(), child.posterior_.mean());
  child.range_ = range_;
  return child;
}

ActionValues GpSarsa::greedy() const {
  ActionValues values = values_;
  values.set_weights(posterior_.mean());
  return values;
}

void GpSarsa::reserve(Index count) {
  if (count <= features_.size()) return;
  for (Vector* vector :
       {&features_, &next_features_, &difference_, &trace_, &next_trace_, &draw_, &weights_}) {
    vector->conservativeResizeLike(Vector::Zero(padded(2 * count)));
  }
}

void GpSarsa::learn(Environment& environment, std::uint64_t seed, Index first, Index steps,
                    Index segments) {
  values_.require_spaces(environment.spaces());
  const Index start = updates_;
  for (Index done = 0; done < segments && updates_ - start < steps; ++done) {
    run_segment(environment, EpisodeSeed(seed, first + done));
  }
}

void GpSarsa::run_segment(Environment& environment, EpisodeSeed seed) {
  Random random(seed.exploration);
  environment.begin_segment(seed.reset);
  const Index m = values_.size();
  trace_.setZero();
  error_ = decay_ = greedy_margin_ = 0;
  if (settings_.samples_posterior) {
    draw_.head(m) = posterior_.sample(random) - Eigen::Map<const Vector>(posterior_.mean(), m);
  }
  Index action = choose(environment, random, features_);
  for (Outcome outcome; !outcome.done(); features_.swap(next_features_)) {
    outcome = environment.step(action);
    // Undiscounted, bootstrapping at a time limit leaves the values undetermined, so the limit
    // counts as an ending. So does a limit that leaves no legal action to bootstrap from.
    const bool ends =
        outcome.terminated ||
        (outcome.truncated && (settings_.gamma == 1 || !values_.evaluate(environment)));
    if (!ends) action = choose(environment, random, next_features_);
    update(outcome.reward, ends ? 0 : settings_.gamma);
  }
}

// New coefficients cost a triangular solve. The old ones give the same best action while the
// weights have moved less than this state's margin. They are tried only if the weights are within
// the last state's margin.
void GpSarsa::rank_actions(const Environment& environment) {
  const Index m = whole_packets(values_.size());
  const Eigen::Map<const Vector> mean(posterior_.mean(), m);
  if (settings_.samples_posterior) {
    weights_.head(m) = mean + scale() * draw_.head(m);
  } else {
    difference_.head(m) = mean - weights_.head(m);
    const double moved = std::sqrt(squared_norm(difference_.data(), m));
    if (moved < greedy_margin_) {
      values_.evaluate(environment);
      greedy_margin_ = values_.greedy_margin();
      if (moved < greedy_margin_) return;
    }
    weights_.head(m) = mean;
  }
  values_.set_weights(weights_.data());
  values_.evaluate(environment);
  greedy_margin_ = values_.greedy_margin();
}

Index GpSarsa::choose(const Environment& environment, Random& random, Vector& features) {
  range_.add(environment.observation());
  rank_actions(environment);
  Index action = settings_.epsilon > 0 ? values_.best_action(random) : values_.best_action();
  if (random.uniform() < settings_.epsilon) {
    action = values_.legal_actions()[random.below(std::ssize(values_.legal_actions()))];
  }

  const Index m = values_.size();
  const Novelty novelty = values_.project(action, features.data());
  require(std::isfinite(novelty.prior), "the kernel overflows on the environment's observations");
  if (m < settings_.max_size && novelty.exceeds(settings_.novelty)) {
    reserve(m + 1);
    values_.admit(features.data(), novelty);
    posterior_.grow();
    features[m] = novelty.own_feature();
    if (settings_.samples_posterior) draw_[m] = random.normal();
  }
  return action;
}

// With g = γ, or 0 at an ending:
//   h = ψ − gψ′      d ← λd + r − h·μ      p′ = λp + Ph      s = σ²(1 + g²) + h·p′ + λh·p − λγσ²
//   μ += p′d/s       P −= p′p′ᵀ/s          λ ← γσ²/s         p ← p′
void GpSarsa::update(double reward, double discount) {
  const Index m = whole_packets(values_.size());
  const double noise = settings_.noise, gamma = settings_.gamma;
  double *const h = difference_.data(), *const next = next_trace_.data();
  difference_.head(m) = features_.head(m) - discount * next_features_.head(m);
  posterior_.covariance_times(h, next);
  const auto [predicted, h_variance, h_dot_trace] =
      dot_rows<3, double>({posterior_.mean(), next, trace_.data()}, h, m);
  axpy(decay_, trace_.data(), next, m);

  // s ≥ g²σ² exactly, and rounding must not make it 0.
  const double variance = std::max(
      noise * (1 + discount * discount - decay_ * gamma) + h_variance + 2 * decay_ * h_dot_trace,
      noise * (discount * discount + std::numeric_limits<double>::epsilon()));
  error_ = decay_ * error_ + reward - predicted;
  const double squared_error = error_ * error_ / variance;
  require(std::isfinite(squared_errors_ + squared_error),
          "the values overflow; scale the rewards down");
  posterior_.update(next, error_, variance);
  decay_ = gamma * noise / variance;
  trace_.swap(next_trace_);

  ++updates_;
  squared_errors_ += squared_error;
  log_variances_ += std::log(variance);
}

double GpSarsa::scale() const {
  return settings_.fits_scale && squared_errors_ > 0 ? std::sqrt(squared_errors_ / updates_) : 1;
}

double GpSarsa::log_likelihood() const {
  const double factor = scale() * scale();
  return -0.5 * ((squared_errors_ / factor + log_variances_) / updates_ +
                 std::log(2 * std::numbers::pi * factor));
}

std::pair<Matrix, Matrix> GpSarsa::predict(ConstMatrixRef states, const Environment* rules,
                                           bool with_std) {
  const Index n = states.rows(), m = values_.size(), count = values_.action_count();
  require(states.cols() == values_.state_size(), "the observations have ", states.cols(),
          " values, expected ", values_.state_size());
  require(rules || !values_.uses_afterstates(), "afterstates need an environment");
  if (rules) values_.require_spaces(rules->spaces());
  require_memory(16.0 * n * count, "the values");
  constexpr double kIllegal = std::numeric_limits<double>::quiet_NaN();
  Matrix means = Matrix::Constant(n, count, kIllegal);
  Matrix deviations = Matrix::Constant(with_std ? n : 0, count, kIllegal);
  const ActionMask everything(count, 1);
  Vector features(padded(m)), gain(padded(m));
  values_.set_weights(posterior_.mean());
  greedy_margin_ = 0;  // an environment may ask for values in the middle of an episode
  for (Index i = 0; i < n; ++i) {
    check_interrupt();
    values_.evaluate(states.row(i).data(), everything, rules);
    for (const Index action : values_.legal_actions()) {
      means(i, action) = values_.value(action);
      if (!with_std) continue;
      check_interrupt();
      const double residual = values_.project(action, features.data()).residual;
      posterior_.covariance_times(features.data(), gain.data());
      const double variance = residual + std::max(dot(features.data(), gain.data(), m), 0.0);
      deviations(i, action) = scale() * std::sqrt(variance);
    }
  }
  return {std::move(means), std::move(deviations)};
}

}  // namespace klrl
