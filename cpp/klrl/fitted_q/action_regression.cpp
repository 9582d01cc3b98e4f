#include "klrl/fitted_q/action_regression.hpp"

#include <algorithm>
#include <limits>
#include <numeric>

#include "klrl/linalg/dense.hpp"
#include "klrl/parts/regression.hpp"
#include "klrl/support/memory.hpp"
#include "klrl/support/require.hpp"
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

// max Q over the legal actions.
double max_legal_value(const double* q, const std::uint8_t* legal, Index actions) {
  constexpr double kNoValue = -std::numeric_limits<double>::infinity();
  double best = kNoValue;
  for (Index a = 0; a < actions; ++a) {
    if (legal[a]) best = std::max(best, q[a]);
  }
  return best > kNoValue ? best : *std::max_element(q, q + actions);  // a final state may have none
}

}  // namespace

ActionRegression::ActionRegression(Buffer buffer, const Dictionary& dictionary,
                                   ConstMatrixRef inputs, double noise, double action_variance)
    : buffer_(std::move(buffer)),
      size_(dictionary.size()),
      action_ridge_(noise / action_variance),
      shared_ridge_(noise / (1 - action_variance)) {
  require(buffer_.action_count() > 0 && inputs.rows() == buffer_.state_count(),
          "the regression needs discrete actions, and an input for each state");
  require_memory(size_ * (4.0 * inputs.rows() + 24.0 * size_ * buffer_.action_count()), "the fit");
  group_by_state();
  invert(dictionary, inputs);
}

void ActionRegression::group_by_state() {
  std::vector<std::array<Index, 3>> visits;  // state, action, transition
  for (Index t = 0; t < buffer_.size(); ++t) {
    visits.push_back({buffer_.transitions()[t].state, Index(buffer_.actions()(t, 0)), t});
  }
  std::ranges::sort(visits);
  first_pair_.resize(buffer_.state_count() + 1);
  pair_of_.resize(buffer_.size());
  for (Index last_state = -1; const auto& [state, action, t] : visits) {
    if (std::exchange(last_state, state) != state || action != pair_action_.back()) {
      ++first_pair_[state + 1];
      pair_action_.push_back(action);
      pair_count_.push_back(0);
    }
    ++pair_count_.back();
    pair_of_[t] = std::ssize(pair_action_) - 1;
  }
  std::partial_sum(first_pair_.begin(), first_pair_.end(), first_pair_.begin());
}

void ActionRegression::invert(const Dictionary& dictionary, ConstMatrixRef inputs) {
  const Index actions = buffer_.action_count();
  std::vector<Regression> regressions(actions, Regression(size_));
  features_.setZero(inputs.rows(), round_up(size_, kFeaturePadding));
  for (Index top = 0; top < inputs.rows(); top += kStatesPerBlock) {
    const Index count = std::min(kStatesPerBlock, inputs.rows() - top);
    const Matrix features = dictionary.features(inputs.middleRows(top, count), Interrupt::kPoll);
    features_.block(top, 0, count, size_) = features.cast<float>();
    std::vector<std::vector<std::pair<Index, Index>>> visits(actions);  // row, count
    for (Index i = 0; i < count; ++i) {
      for (Index p = first_pair_[top + i]; p < first_pair_[top + i + 1]; ++p) {
        visits[pair_action_[p]].emplace_back(i, pair_count_[p]);
      }
    }
    parallel_for(actions, 0.5 * features.size() * size_, [&](Index a) {
      Matrix weighted(visits[a].size(), size_);
      for (Index i = 0; const auto& [row, times] : visits[a]) {
        weighted.row(i++) = std::sqrt(times) * features.row(row);
      }
      regressions[a].add(weighted);
    });
  }

  const Matrix identity = Matrix::Identity(size_, size_);
  action_inverses_.resize(actions);
  const auto invert_action = [&](Index a) {
    Regression regression = std::move(regressions[a]);
    regression.factorize(action_ridge_);
    action_inverses_[a] = regression.solve(identity);
  };
  parallel_for(actions, 1.0 * identity.size() * size_ * actions, invert_action, Interrupt::kPoll);
  Matrix schur = shared_ridge_ * identity;
  for (const Matrix& p : action_inverses_) schur += action_ridge_ * (identity - action_ridge_ * p);
  shared_inverse_ = solve_positive(std::move(schur), identity);
}

Matrix ActionRegression::fit(ConstVectorRef targets) const {
  require(targets.size() == buffer_.size(), "there must be a target for each transition");
  const Index actions = buffer_.action_count();
  Vector totals = Vector::Zero(pair_action_.size());
  for (Index t = 0; t < targets.size(); ++t) totals[pair_of_[t]] += targets[t];
  Matrix b = Matrix::Zero(actions, size_);
  for (Index state = 0; state < features_.rows(); ++state) {
    const float* const features = features_.row(state).data();
    for (Index p = first_pair_[state]; p < first_pair_[state + 1]; ++p) {
      double* const sum = b.row(pair_action_[p]).data();
      const double total = totals[p];
      for (Index j = 0; j < size_; ++j) sum[j] += total * features[j];
    }
  }

  Matrix weights = Matrix::Zero(actions + 1, size_);
  double* const shared = weights.row(actions).data();
  Vector pooled = Vector::Zero(size_);
  for (Index a = 0; a < actions; ++a) {
    add_matvec(action_inverses_[a], 1, b.row(a).data(), weights.row(a).data());
    pooled += weights.row(a);
  }
  add_matvec(shared_inverse_, action_ridge_, pooled.data(), shared);
  for (Index a = 0; a < actions; ++a) {
    add_matvec(action_inverses_[a], action_ridge_, shared, weights.row(a).data());
  }
  return weights;
}

template <class Block>
BufferValues ActionRegression::gather(double work, Block block) const {
  const Index states = features_.rows();
  Vector best(states), by_pair(pair_action_.size());
  const auto gather_block = [&](Index task) {
    const Index top = task * kStatesPerBlock;
    const Matrix q = block(top, std::min(kStatesPerBlock, states - top));
    for (Index i = 0, state = top; i < q.rows(); ++i, ++state) {
      best[state] = max_legal_value(&q(i, 0), buffer_.legal(state), q.cols());
      for (Index p = first_pair_[state]; p < first_pair_[state + 1]; ++p)
        by_pair[p] = q(i, pair_action_[p]);
    }
  };
  parallel_for(ceil_div(states, kStatesPerBlock), work, gather_block, Interrupt::kPoll);
  return {std::move(best), by_pair(pair_of_)};
}

BufferValues ActionRegression::values(const Matrix& weights) const {
  const Index actions = buffer_.action_count();
  require(weights.rows() == actions + 1 && weights.cols() == size_,
          "these are not a fit's weights");
  // Dividing by the largest weight keeps them all within float32's range.
  const double largest = size_ > 0 ? std::max(weights.cwiseAbs().maxCoeff(), 1e-300) : 1;
  MatrixOf<float> scaled = MatrixOf<float>::Zero(actions, features_.cols());
  scaled.leftCols(size_) = (weights.topRows(actions) / largest).cast<float>();
  return gather(0.5 * features_.size() * actions, [&](Index top, Index count) {
    Matrix q(count, actions);
    for (Index i = 0; i < count; ++i) {
      const float* const features = features_.row(top + i).data();
      Index a = 0;
      for (; a + 3 <= actions; a += 3) dot_actions<3>(scaled, a, features, &q(i, 0));
      if (a + 2 == actions) dot_actions<2>(scaled, a, features, &q(i, 0));
      if (a + 1 == actions) dot_actions<1>(scaled, a, features, &q(i, 0));
    }
    return Matrix(largest * q);
  });
}

BufferValues ActionRegression::values(const KernelFunction& function) const {
  require(function.outputs() == buffer_.action_count(), "the function has ", function.outputs(),
          " outputs, for ", buffer_.action_count(), " actions");
  const double work = 1.0 * features_.rows() * function.size() * function.dimension();
  return gather(work, [&](Index top, Index count) {
    return function.values(buffer_.observations().middleRows(top, count));
  });
}

std::pair<double, double> ActionRegression::degrees_of_freedom() const {
  double of_actions = 0;
  for (const Matrix& p : action_inverses_) of_actions += size_ - action_ridge_ * p.trace();
  return {size_ - shared_ridge_ * shared_inverse_.trace(), of_actions};
}

}  // namespace klrl
