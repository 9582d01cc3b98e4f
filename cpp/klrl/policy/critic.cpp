#include "klrl/policy/critic.hpp"

#include <algorithm>

#include "klrl/dictionary/pivoting.hpp"
#include "klrl/linalg/dense.hpp"

namespace klrl {
namespace {

constexpr double kCriticTrace = 0.8;      // LSTD's λ
constexpr double kAdvantageTrace = 0.85;  // GAE's λ
constexpr double kAnchorWeight = 0.5;     // of a time limit's equation, beside a step's
constexpr double kCriticMemory = 0.7;     // the share of the statistics that a batch keeps
constexpr double kCriticRidge = 3e-7;     // for each step counted

double discount_after(const Batch& batch, Index row, double discount) {
  return batch.kinds[row + 1] == RowKind::kTerminal ? 0 : discount;
}

}  // namespace

Critic::Critic(Dictionary dictionary)
    : dictionary_(std::move(dictionary)),
      system_(Matrix::Zero(dictionary_.size() + 1, dictionary_.size() + 1)),
      target_(Matrix::Zero(dictionary_.size() + 1, 1)) {}

Critic::Critic(const State& state)
    : dictionary_(state.child("dictionary")),
      system_(state.matrix("system", dictionary_.size() + 1, dictionary_.size() + 1)),
      target_(state.matrix("target", dictionary_.size() + 1, 1)),
      count_(state.real("count")) {}

State Critic::state() const {
  return State()
      .set_child("dictionary", dictionary_.state())
      .set("system", system_)
      .set("target", target_)
      .set("count", count_);
}

Matrix Critic::observe(const Batch& batch, double discount, Index max_size) {
  Matrix features = grow_and_featurize(dictionary_, batch.states, kNovelty, max_size);
  const Index n = std::ssize(batch.steps), m = dictionary_.size();
  const Index equations = n + std::ranges::count(batch.kinds, RowKind::kTruncated);
  Matrix traces = Matrix::Zero(equations, m + 1), differences = traces;
  Matrix rewards = Matrix::Zero(equations, 1);
  double reward_trace = 0;
  for (Index i = 0, anchor = n; i < n; ++i) {
    const Index row = batch.steps[i];
    const double next = discount_after(batch, row, discount);
    const double decay = i > 0 && batch.steps[i - 1] == row - 1 ? discount * kCriticTrace : 0;
    traces.row(i) << 1, features.row(row);
    if (decay > 0) axpy(decay, &traces(i - 1, 0), &traces(i, 0), m + 1);
    differences.row(i) << 1 - next, features.row(row) - next * features.row(row + 1);
    rewards(i, 0) = batch.rewards[row];
    reward_trace = decay * reward_trace + batch.rewards[row];
    if (batch.kinds[row + 1] == RowKind::kTruncated) {
      differences.row(anchor) << 1, features.row(row + 1);
      traces.row(anchor) = kAnchorWeight * differences.row(anchor);
      rewards(anchor++, 0) = reward_trace / traces(i, 0) / (1 - discount);
    }
  }
  // New whitened features are nearly 0 on earlier states, or those would have been admitted.
  system_.conservativeResizeLike(Matrix::Zero(m + 1, m + 1));
  target_.conservativeResizeLike(Matrix::Zero(m + 1, 1));
  system_ *= kCriticMemory;
  target_ *= kCriticMemory;
  count_ = kCriticMemory * count_ + n;
  add_product(system_, 1, traces, differences, Product::kAtB);
  add_product(target_, 1, traces, rewards, Product::kAtB);
  return features;
}

Vector Critic::values(ConstMatrixRef features) const {
  const Index m = dictionary_.size();
  Matrix system = system_;
  system.diagonal().tail(m).array() += kCriticRidge * count_;
  const Matrix weights = solve_general(system, target_);
  return product(features, weights.bottomRows(m)).array() + weights(0, 0);
}

Vector advantages(const Batch& batch, const Vector& values, double discount) {
  Vector out = Vector::Zero(values.size());
  for (Index i = std::ssize(batch.steps) - 1; i >= 0; --i) {
    const Index row = batch.steps[i];
    const double next = discount_after(batch, row, discount) * values[row + 1];
    out[row] = batch.rewards[row] + next - values[row] + discount * kAdvantageTrace * out[row + 1];
  }
  return out;
}

}  // namespace klrl
