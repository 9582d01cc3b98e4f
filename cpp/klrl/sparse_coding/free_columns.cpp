#include "klrl/sparse_coding/free_columns.hpp"

#include <cfloat>

#include "klrl/sparse_coding/gram_solver.hpp"
#include "klrl/support/memory.hpp"
#include "klrl/support/require.hpp"

namespace klrl {

FreeColumns::FreeColumns(Index features, const LassoOptions& options)
    : no_penalty_(0, 1, {.positive = options.positive}), interrupt_(options.interrupt) {
  const Index count = std::ssize(options.factors);
  require(count == 0 || count == features, "penalty_factor has ", count, " values for ", features,
          " columns");
  for (Index j = 0; j < count; ++j) {
    if (options.factors[j] == 0) members_.push_back(j);
  }
  if (members_.empty()) return;
  require_memory(32.0 * members_.size() * members_.size(), "the columns whose penalty_factor is 0");
}

FreeColumns::FreeColumns(ConstMatrixRef gram, const LassoOptions& options)
    : FreeColumns(gram.rows(), options) {
  gram_ = gram(members_, members_);
}

FreeColumns::FreeColumns(const DesignColumns& x, const LassoOptions& options)
    : FreeColumns(x.features(), options) {
  if (members_.empty()) return;
  columns_ = x.working_set();
  columns_->assign(members_);
  gram_ = columns_->gram();
}

void FreeColumns::fit(Vector& coef, const Vector& correlations, double yty) {
  coef(members_) = least_squares({coef(members_), correlations(members_), 0}, yty);
}

void FreeColumns::fit_with_residual(Vector& coef, Vector& residual) {
  if (members_.empty()) return;
  LassoIterate origin{coef(members_), Vector(columns_->size()), 0};
  columns_->correlate(as_one_row(residual), as_one_row(origin.correlations));
  coef(members_) = least_squares(origin, residual.squaredNorm());
  Vector change = coef(members_) - origin.coef;
  columns_->subtract(as_one_row(change), as_one_row(residual));
}

// |r|² is counted from the origin's, so that a small gain is not lost in rounding.
Vector FreeColumns::least_squares(const LassoIterate& origin, double squares) {
  // Along a null direction, rounding can promise the same small gain in every round.
  const Index max_rounds = 100 + origin.coef.size();
  LassoIterate iterate = origin;
  iterate.coef = (gram_.diagonal().array() > 0).select(origin.coef, 0);  // no pivot for zeros
  require(active_.match_support(gram_, iterate, no_penalty_, interrupt_),
          "gram must be symmetric and positive semidefinite, as XᵀX is");
  for (Index round = 0; round < max_rounds; ++round) {
    const double before = iterate.squared_residual;
    active_.add_violators(gram_, iterate, no_penalty_);
    active_.minimize(iterate, no_penalty_, interrupt_);
    refresh_iterate(gram_, origin, iterate);
    if (!(before - iterate.squared_residual > DBL_EPSILON * squares)) break;
  }
  return std::move(iterate.coef);
}

}  // namespace klrl
