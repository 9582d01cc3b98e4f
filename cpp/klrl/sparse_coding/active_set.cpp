#include "klrl/sparse_coding/active_set.hpp"

#include <algorithm>
#include <span>
#include <utility>

#include "klrl/linalg/dense.hpp"
#include "klrl/linalg/scratch.hpp"
#include "klrl/support/memory.hpp"

namespace klrl {
namespace {

// Descending and factorising afresh costs about as much as updating for one column in this many.
constexpr Index kColumnsPerUpdate = 4;

// As many columns may join at once as this, and one more for every kColumnsPerJoiner in the set.
constexpr Index kMinJoining = 4, kColumnsPerJoiner = 4;

}  // namespace

bool ActiveSet::is_near(const LassoIterate& iterate, const LassoPenalty& penalty) const {
  const Index staying =
      std::ranges::count_if(members_, [&](Index j) { return iterate.coef[j] != 0; });
  const Index updates = size() + iterate.support() - 2 * staying;
  return staying > 0 && penalty.l2 == l2_ && updates <= 1 + staying / kColumnsPerUpdate;
}

bool ActiveSet::match_support(ConstMatrixRef gram, const LassoIterate& iterate,
                              const LassoPenalty& penalty, Interrupt interrupt) {
  const Vector& w = iterate.coef;
  if (!is_near(iterate, penalty)) {
    members_.clear();
    signs_.clear();
    for (Index j = 0; j < w.size(); ++j) {
      if (w[j] != 0) members_.push_back(j), signs_.push_back(std::copysign(1.0, w[j]));
    }
    l2_ = penalty.l2;
    return factorize(gram, penalty, interrupt);
  }
  std::vector<bool> held(w.size());
  for (Index i = size() - 1; i >= 0; --i) {
    held[members_[i]] = true;
    signs_[i] = std::copysign(1.0, w[members_[i]]);
    if (w[members_[i]] == 0) remove(i);
  }
  for (Index j = 0; j < w.size(); ++j) {
    if (w[j] != 0 && !held[j]) append(gram, j, std::copysign(1.0, w[j]), penalty[j].l2);
  }
  return true;
}

bool ActiveSet::factorize(ConstMatrixRef gram, const LassoPenalty& penalty, Interrupt interrupt) {
  const Indices members = std::exchange(members_, {});  // none until the factor is whole
  const Index m = std::ssize(members);
  factor_ = {};
  require_memory(16.0 * m * m, "the LASSO's active set");
  ScratchMatrix block(m, m);
  for (ridge_ = kLeastRidge; ridge_ < 1; ridge_ *= 10) {
    block.noalias() = gram(members, members);
    for (Index i = 0; i < m; ++i) block(i, i) = block(i, i) * (1 + ridge_) + penalty[members[i]].l2;
    if (!cholesky(block, interrupt)) continue;
    factor_.reserve(std::min(m + m / 4 + 16, gram.rows()));
    factor_.extend(block);
    members_ = members;
    return true;
  }
  return false;
}

void ActiveSet::add_violators(ConstMatrixRef gram, const LassoIterate& iterate,
                              const LassoPenalty penalty) {
  const Vector &w = iterate.coef, &g = iterate.correlations;
  for (Index i = size() - 1; i >= 0; --i) {
    if (w[members_[i]] == 0) remove(i);
  }
  // A violator's score is what moving it alone would gain, negated so that the best sort first.
  violators_.resize(g.size());
  auto end = violators_.begin();
  for (Index j = 0; j < g.size(); ++j) {
    end->second = j;  // kept only if `end` advances, which spares a branch
    end += penalty[j].violates(g[j]) & (w[j] == 0);
  }
  for (auto& [score, j] : std::span(violators_.begin(), end)) {
    const double excess = penalty[j].kkt_score(g[j]) - penalty[j].l1;
    score = gram(j, j) > 0 ? -excess * (excess / (gram(j, j) + penalty[j].l2)) : INFINITY;
  }
  const Index count = std::min(end - violators_.begin(), kMinJoining + size() / kColumnsPerJoiner);
  std::partial_sort(violators_.begin(), violators_.begin() + count, end);
  for (const auto& [score, j] : std::span(violators_).first(count)) {
    if (score <= 0) append(gram, j, std::copysign(1.0, g[j]), penalty[j].l2);
  }
}

void ActiveSet::minimize(LassoIterate& iterate, const LassoPenalty& penalty, Interrupt interrupt) {
  Vector& w = iterate.coef;
  reset_workspace();
  for (Index i = 0; i < size(); ++i) {
    const Index j = members_[i];
    whitened_[i] = iterate.correlations[j] - penalty[j].l2 * w[j] - penalty[j].l1 * signs_[i];
  }
  factor_.solve_lower(whitened_.data());  // L⁻¹ times the downhill slope
  for (;;) {
    if (interrupt == Interrupt::kPoll) check_interrupt();
    step_ = whitened_;
    factor_.solve_lower_transposed(step_.data());
    double length = 1;
    Index leaving = -1;
    for (Index i = 0; i < size(); ++i) {
      const double from = w[members_[i]];
      if (signs_[i] * (from + length * step_[i]) < 0) length = -from / step_[i], leaving = i;
    }
    for (Index i = 0; i < size(); ++i) {
      double& coef = w[members_[i]];
      coef += length * step_[i];
      if (i == leaving || signs_[i] * coef < 0) coef = 0;
    }
    if (leaving < 0) return;
    whitened_ *= 1 - length;
    for (const Rotation& rotation : remove(leaving)) {
      rotation.apply(whitened_[leaving], whitened_[leaving + 1]);
      ++leaving;
    }
    whitened_[leaving] = 0;
  }
}

void ActiveSet::renumber(const Indices& moved) {
  const Index gone = std::ranges::count_if(members_, [&](Index j) { return moved[j] < 0; });
  if (gone > 1 + size() / kColumnsPerUpdate) *this = {};
  for (Index i = size() - 1; i >= 0; --i) {
    if ((members_[i] = moved[members_[i]]) < 0) remove(i);
  }
}

void ActiveSet::append(ConstMatrixRef gram, Index column, double sign, double l2) {
  reset_workspace();
  const double* const row = gram.row(column).data();
  for (Index i = 0; i < size(); ++i) whitened_[i] = row[members_[i]];
  factor_.solve_lower(whitened_.data());
  const double schur_complement =
      row[column] + l2 - squared_norm(whitened_.data(), whole_packets(size()));
  factor_.append(whitened_.data(),
                 std::sqrt(std::max(schur_complement, l2) + ridge_ * row[column]));
  members_.push_back(column);
  signs_.push_back(sign);
}

const std::vector<Rotation>& ActiveSet::remove(Index position) {
  members_.erase(members_.begin() + position);
  signs_.erase(signs_.begin() + position);
  return factor_.remove(position);
}

void ActiveSet::reset_workspace() { whitened_.setZero(std::max(whitened_.size(), padded(size()))); }

}  // namespace klrl
