#include "klrl/gptd/action_values.hpp"

#include <algorithm>
#include <limits>

#include "klrl/linalg/dense.hpp"
#include "klrl/support/memory.hpp"
#include "klrl/support/require.hpp"

namespace klrl {
namespace {

Kernel state_factor_of(const Dictionary& dictionary, const Matrix& action_features) {
  const Index state_size = dictionary.dimension() - action_features.cols();
  require(state_size > 0 && action_features.rows() > 0 && action_features.allFinite(),
          "the action features do not fit the dictionary");
  const Kernel& kernel = dictionary.kernel();
  if (action_features.cols() == 0) return kernel;
  require(kernel.node().kind == Kernel::Kind::kProduct,
          "the kernel must be a state kernel times an action kernel");
  kernel.node().operands[0].require_dimension(state_size);
  return kernel.node().operands[0];
}

}  // namespace

ActionValues::ActionValues(Dictionary dictionary, Matrix action_features)
    : dictionary_(std::move(dictionary)),
      action_features_(std::move(action_features)),
      state_kernel_(state_factor_of(dictionary_, action_features_)),
      states_(dictionary_.dimension() - action_features_.cols()),
      actions_(dictionary_.dimension()) {
  require_memory(32.0 * action_count() * (dictionary_.dimension() + 8.0), "the actions");
  point_.setZero(dictionary_.dimension());
  values_.setZero(padded(action_count()));
  rows_.resize(action_count(), 0);
  legal_.reserve(action_count());
  slots_.assign(action_count(), -1);
  allowed_.assign(action_count(), 1);
  if (uses_afterstates()) {
    afterstates_.setZero(action_count(), state_size());
  } else {
    for (Index action = 0; action < action_count(); ++action) {
      point_.tail(action_features_.cols()) = action_features_.row(action);
      actions_.push_back(point_.data());
      action_variance_ =
          std::max(action_variance_, action_kernel().self(point_.data(), point_.size()));
    }
  }
  for (Index i = 0; i < size(); ++i) cache_point(dictionary_.points().row(i).data());
}

void ActionValues::cache_point(const double* x) {
  const Index i = states_.size();
  if (i == rows_.cols()) {
    const Index capacity = padded(i * 3 / 2 + 1);
    require_memory(8.0 * capacity * action_count(), "the actions' kernel rows");
    rows_.conservativeResizeLike(Matrix::Zero(action_count(), capacity));
    for (Vector* row : {&coefficients_, &state_row_, &weighted_row_}) {
      row->conservativeResizeLike(Vector::Zero(capacity));
    }
  }
  states_.push_back(x);
  if (uses_afterstates()) return;
  gram_row(action_kernel(), x, actions_, values_.data());
  rows_.col(i) = values_.head(action_count());
}

void ActionValues::admit(const double* features, Novelty novelty) {
  dictionary_.admit(point_.data(), features, novelty);
  cache_point(point_.data());
}

void ActionValues::set_weights(const double* weights) {
  std::copy_n(weights, size(), coefficients_.data());
  dictionary_.factor().solve_lower_transposed(coefficients_.data());
}

Vector ActionValues::at_points(ConstMatrixRef x) const {
  const Vector coefficients = coefficients_.head(size());
  return dictionary_.evaluate(x, as_column(coefficients)).col(0);
}

void ActionValues::evaluate(const double* state, const ActionMask& legal,
                            const Environment* rules) {
  if (uses_afterstates()) rules->afterstates(state, afterstates_, allowed_);
  if (legal != listed_ || uses_afterstates()) list_legal_actions(legal);
  std::copy_n(state, state_size(), point_.data());
  uses_afterstates() ? evaluate_afterstates() : evaluate_pairs();
}

void ActionValues::list_legal_actions(const ActionMask& legal) {
  legal_.clear();
  for (Index action = 0; action < action_count(); ++action) {
    const bool open = legal[action] && allowed_[action];
    slots_[action] = open ? std::ssize(legal_) : -1;
    if (open) legal_.push_back(action);
  }
  listed_ = legal;
}

bool ActionValues::evaluate(const Environment& environment) {
  evaluate(environment.observation().data(), environment.legal_actions(), &environment);
  return !legal_.empty();
}

void ActionValues::evaluate_afterstates() {
  const Index count = std::ssize(legal_);
  for (Index slot = 0; slot < count; ++slot)
    afterstates_.row(slot) = afterstates_.row(legal_[slot]);
  gram<double>(state_kernel_, afterstates_.topRows(count), states_,
               rows_.topLeftCorner(count, size()));
  for (Index slot = 0; slot < count; ++slot) {
    values_[slot] = dot(rows_.row(slot).data(), coefficients_.data(), whole_packets(size()));
  }
}

void ActionValues::evaluate_pairs() {
  const Index m = whole_packets(size()), count = std::ssize(legal_);
  gram_row(state_kernel_, point_.data(), states_, state_row_.data());
  weighted_row_.head(m) = state_row_.head(m).cwiseProduct(coefficients_.head(m));
  for (Index slot = 0; slot < count; slot += 4) {
    std::array<const double*, 4> rows;
    for (Index r = 0; r < 4; ++r) rows[r] = rows_.row(legal_[std::min(slot + r, count - 1)]).data();
    const auto sums = dot_rows<4>(rows, weighted_row_.data(), m);
    std::ranges::copy(sums, &values_[slot]);
  }
}

Index ActionValues::best_action() const {
  if (legal_.empty()) throw EnvError("the environment's afterstates left no legal action");
  const double* const values = values_.data();
  return legal_[std::max_element(values, values + legal_.size()) - values];
}

Index ActionValues::best_action(Random& random) const {
  Index best = best_action();
  const double highest = value(best);
  for (Index slot = slots_[best] + 1, equals = 1; slot < std::ssize(legal_); ++slot) {
    if (values_[slot] == highest && random.below(++equals) == 0) best = legal_[slot];
  }
  return best;
}

// Moving the weights by δ changes a value by at most |δ|·|ψ| ≤ |δ|·√k(x, x).
double ActionValues::greedy_margin() const {
  if (uses_afterstates()) return 0;
  double best = -std::numeric_limits<double>::infinity(), second = best;
  for (Index slot = 0; slot < std::ssize(legal_); ++slot) {
    second = std::max(second, std::min(best, values_[slot]));
    best = std::max(best, values_[slot]);
  }
  return (best - second) /
         (2 * std::sqrt(state_kernel_.self(point_.data(), state_size()) * action_variance_));
}

Novelty ActionValues::project(Index action, double* features) {
  const Index m = whole_packets(size());
  if (uses_afterstates()) {
    point_ = afterstates_.row(slots_[action]);
    std::copy_n(rows_.row(slots_[action]).data(), m, features);
  } else {
    point_.tail(action_features_.cols()) = action_features_.row(action);
    Eigen::Map<Vector>(features, m) =
        state_row_.head(m).cwiseProduct(rows_.row(action).head(m).transpose());
  }
  dictionary_.factor().solve_lower(features);
  return dictionary_.novelty(point_.data(), squared_norm(features, m));
}

void ActionValues::require_spaces(const Spaces& spaces) const {
  require(spaces.observation_size == state_size() && spaces.action_count == action_count(),
          "the environment's spaces are not those of the values");
  require(spaces.has_afterstates || !uses_afterstates(),
          "this agent values afterstates, and env has no afterstates method");
}

Outcome ActionValues::step(Environment& environment) {
  evaluate(environment);
  return environment.step(best_action());
}

}  // namespace klrl
