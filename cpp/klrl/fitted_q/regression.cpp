#include "klrl/fitted_q/regression.hpp"

#include <algorithm>
#include <cmath>

#include "klrl/linalg/dense.hpp"
#include "klrl/support/memory.hpp"
#include "klrl/support/thread_pool.hpp"

namespace klrl {
namespace {

constexpr Index kStatesPerBlock = 1024;
constexpr Index kFeaturePadding = 16;  // whole packets on every instruction set

// out += scale·Pv.
void add_matvec(const Matrix& p, double scale, const double* v, double* out) {
  for (Index i = 0; i < p.rows(); ++i) out[i] += scale * dot(&p(i, 0), v, p.cols());
}

// q[a] = weights[a]·features for the `Rows` actions from `first` on.
template <std::size_t Rows>
void dot_actions(const MatrixOf<float>& weights, Index first, const float* features, double* q) {
  std::array<const float*, Rows> rows;
  for (std::size_t r = 0; r < Rows; ++r) rows[r] = weights.data() + (first + r) * weights.cols();
  std::ranges::copy(dot_rows<Rows, float>(rows, features, weights.cols()), q + first);
}

}  // namespace

ActionRegression::ActionRegression(const Replay& replay, const Visits& visits,
                                   const Dictionary& dictionary, ConstMatrixRef inputs,
                                   double noise, double action_variance)
    : replay_(replay),
      visits_(visits),
      size_(dictionary.size()),
      action_ridge_(noise / action_variance),
      shared_ridge_(noise / (1 - action_variance)) {
  require_memory(size_ * (4.0 * inputs.rows() + 8.0 * size_ * replay.action_count()), "the fit");
  features_.setZero(inputs.rows(), round_up(size_, kFeaturePadding));
  action_inverses_.assign(replay.action_count(), action_ridge_ * Matrix::Identity(size_, size_));
  for (Index first = 0; first < inputs.rows(); first += kStatesPerBlock) {
    const Index count = std::min(kStatesPerBlock, inputs.rows() - first);
    accumulate(dictionary.features(inputs.middleRows(first, count), Interrupt::kPoll), first);
  }
  invert();
}

void ActionRegression::accumulate(ConstMatrixRef features, Index first_state) {
  features_.block(first_state, 0, features.rows(), size_) = features.cast<float>();
  std::vector<std::vector<std::pair<Index, double>>> weighted_rows(replay_.action_count());
  for (Index i = 0; i < features.rows(); ++i) {
    for (Index p = visits_.first[first_state + i]; p < visits_.first[first_state + i + 1]; ++p) {
      weighted_rows[visits_.action[p]].emplace_back(i, std::sqrt(visits_.count[p]));
    }
  }
  parallel_for(replay_.action_count(), 0.5 * features.size() * size_, [&](Index a) {
    Matrix gathered(weighted_rows[a].size(), size_);
    for (Index i = 0; const auto& [row, weight] : weighted_rows[a]) {
      gathered.row(i++) = weight * features.row(row);
    }
    add_gram(action_inverses_[a], 1, gathered);
  });
}

void ActionRegression::invert() {
  const Matrix identity = Matrix::Identity(size_, size_);
  parallel_for(
      replay_.action_count(), 1.0 * identity.size() * size_ * replay_.action_count(),
      [&](Index a) { action_inverses_[a] = solve_positive(action_inverses_[a], identity); },
      Interrupt::kPoll);
  Matrix schur = shared_ridge_ * identity;
  for (const Matrix& p : action_inverses_) schur += action_ridge_ * (identity - action_ridge_ * p);
  shared_inverse_ = solve_positive(std::move(schur), identity);
}

QWeights ActionRegression::fit(const Vector& targets, double offset, double unit) const {
  const Index actions = replay_.action_count();
  Vector totals = Vector::Zero(visits_.size());
  for (Index t = 0; t < targets.size(); ++t)
    totals[visits_.pair[t]] += (targets[t] - offset) / unit;
  Matrix b = Matrix::Zero(actions, size_);
  for (Index state = 0; state < features_.rows(); ++state) {
    const float* const features = features_.row(state).data();
    for (Index p = visits_.first[state]; p < visits_.first[state + 1]; ++p) {
      double* const sum = b.row(visits_.action[p]).data();
      const double total = totals[p];
      for (Index j = 0; j < size_; ++j) sum[j] += total * features[j];
    }
  }

  QWeights weights{Matrix::Zero(actions, size_), Vector::Zero(size_), offset, unit};
  Vector pooled = Vector::Zero(size_);
  for (Index a = 0; a < actions; ++a) {
    add_matvec(action_inverses_[a], 1, b.row(a).data(), weights.actions.row(a).data());
    pooled += weights.actions.row(a);
  }
  add_matvec(shared_inverse_, action_ridge_, pooled.data(), weights.shared.data());
  for (Index a = 0; a < actions; ++a) {
    add_matvec(action_inverses_[a], action_ridge_, weights.shared.data(),
               weights.actions.row(a).data());
  }
  return weights;
}

void ActionRegression::evaluate(const QWeights& weights, ReplayValues& out) const {
  const Index actions = replay_.action_count(), states = features_.rows();
  MatrixOf<float> narrow = MatrixOf<float>::Zero(actions, features_.cols());
  narrow.leftCols(size_) = weights.actions.cast<float>();
  const auto evaluate_block = [&](Index block) {
    Vector q(actions);
    const Index end = std::min(states, (block + 1) * kStatesPerBlock);
    for (Index state = block * kStatesPerBlock; state < end; ++state) {
      const float* const features = features_.row(state).data();
      Index a = 0;
      for (; a + 3 <= actions; a += 3) dot_actions<3>(narrow, a, features, q.data());
      if (a + 2 == actions) dot_actions<2>(narrow, a, features, q.data());
      if (a + 1 == actions) dot_actions<1>(narrow, a, features, q.data());
      for (double& value : q) value = weights.offset + weights.unit * value;
      out.set(replay_, visits_, state, q.data());
    }
  };
  parallel_for(ceil_div(states, kStatesPerBlock), 0.5 * features_.size() * actions, evaluate_block,
               Interrupt::kPoll);
}

double ActionRegression::estimate_noise(const Vector& targets, const QWeights& weights,
                                        const ReplayValues& values) const {
  double squared_error = 0;
  for (Index t = 0; t < targets.size(); ++t) {
    squared_error += std::pow((targets[t] - values.taken[visits_.pair[t]]) / weights.unit, 2);
  }
  // How many of the shared and the actions' own weights the data determine.
  const double shared_freedom = size_ - shared_ridge_ * shared_inverse_.trace();
  double freedom = 0;
  for (const Matrix& p : action_inverses_) freedom += size_ - action_ridge_ * p.trace();
  const double own_freedom = std::max(freedom - shared_freedom, 0.1 * freedom);

  const Matrix own = weights.actions.rowwise() - weights.shared.transpose();
  const double signal = squared_norm(weights.shared.data(), size_) / shared_freedom +
                        squared_norm(own.data(), own.size()) / own_freedom;
  return squared_error / std::max(targets.size() - shared_freedom - own_freedom, 1.0) / signal;
}

}  // namespace klrl
