#include "klrl/pruning/elimination.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "klrl/linalg/dense.hpp"
#include "klrl/linalg/scratch.hpp"
#include "klrl/linalg/vector_ops.hpp"
#include "klrl/support/memory.hpp"
#include "klrl/support/require.hpp"

namespace klrl {
namespace {

// Updates of Q wait until there are this many, and then are one matrix product.
constexpr Index kDelayedRemovals = 48;

// Points lie in slots [0, size). A dropped one keeps its slot until the updates are applied.
class Elimination {
 public:
  Elimination(ConstMatrixRef upper, ConstVectorRef priors, ConstMatrixRef weights,
              Interrupt interrupt)
      : size_(upper.rows()),
        points_(size_),
        inverse_(size_, size_),
        weights_(Matrix::Zero(weights.cols(), padded(size_))),
        updates_(Matrix::Zero(kDelayedRemovals, padded(size_))),
        least_diagonal_(padded_copy(priors.cwiseInverse())),
        costs_(padded(size_)),
        lost_(Vector::Zero(weights.cols())) {
    weights_.leftCols(size_) = weights.transpose();
    upper_inverse_of_gram(upper, inverse_, interrupt);
    diagonal_ = padded_copy(inverse_.diagonal());
    std::iota(points_.begin(), points_.end(), 0);
    update_costs(updates_.row(0).data());
  }

  // The slot that costs least to drop, and that cost.
  std::pair<Index, double> cheapest() const {
    Index slot;
    const double cost = costs_.head(size_).minCoeff(&slot);
    require(std::isfinite(cost), "the kernel's values overflow; rescale the points or the kernel");
    return {slot, cost};
  }

  // Returns the point that was in the slot.
  Index drop(Index slot) {
    const Index point = points_[slot], pending = std::ssize(dropped_);
    auto column = updates_.row(pending).head(size_);
    column.head(slot) = inverse_.col(slot).head(slot);
    column.tail(size_ - slot) = inverse_.row(slot).segment(slot, size_ - slot);
    add_combination(
        pending, [&](Index k) { return -updates_(k, slot); },
        [&](Index k) { return &updates_(k, 0); }, column.data(), size_);
    const double inverse_root = 1 / std::sqrt(diagonal_[slot]);
    column *= inverse_root;
    dropped_.push_back(slot);
    for (const Index gone : dropped_) column[gone] = 0;
    lost_ = weights_.col(slot) * inverse_root;
    update_costs(column.data());
    if (pending + 1 == kDelayedRemovals) apply_updates();
    return point;
  }

 private:
  // W −= column·lostᵀ and Q −= column·columnᵀ, on Q's diagonal, which cannot fall under 1/k(x, x).
  void update_costs(const double* column) {
    const Index size = size_, outputs = weights_.rows(), stride = weights_.cols();
    const double* const lost = lost_.data();
    for (Index i = 0; i < size; i += simd::kLanes<double>) {
      const auto change = simd::load(column + i), least = simd::load(&least_diagonal_[i]);
      simd::Packet<double> squares{};
      double* weights = weights_.data() + i;
      for (Index p = 0; p < outputs; ++p, weights += stride) {
        const auto updated = simd::load(weights) - lost[p] * change;
        simd::store(weights, updated);
        squares += updated * updated;
      }
      const auto lowered = simd::load(&diagonal_[i]) - change * change;
      const auto diagonal = lowered < least ? least : lowered;
      simd::store(&diagonal_[i], diagonal);
      simd::store(&costs_[i], squares / diagonal);
    }
    for (const Index gone : dropped_) costs_[gone] = INFINITY;
  }

  void apply_updates() {
    std::ranges::sort(dropped_, std::greater());
    for (const Index slot : dropped_) move_last_to(slot);
    dropped_.clear();
    add_upper_gram(inverse_.topLeftCorner(size_, size_), -1, updates_.leftCols(size_));
  }

  void move_last_to(Index slot) {
    const Index last = --size_;
    if (slot == last) return;
    inverse_.col(slot).head(slot) = inverse_.col(last).head(slot);
    inverse_.row(slot).segment(slot, last - slot) = inverse_.col(last).segment(slot, last - slot);
    points_[slot] = points_[last];
    for (Matrix* rows : {&weights_, &updates_}) rows->col(slot) = rows->col(last);
    for (auto* values : {&diagonal_, &least_diagonal_, &costs_}) (*values)[slot] = (*values)[last];
  }

  Index size_;
  Indices points_, dropped_;
  ScratchMatrix inverse_;  // Q above its diagonal, before the waiting updates
  Matrix weights_;         // p × m
  Matrix updates_;         // row t is Q's column over √Qⱼⱼ, for the t-th of dropped_
  Vector diagonal_, least_diagonal_, costs_;  // padded, as the rows above are
  Vector lost_;                               // the last dropped weights over √Qⱼⱼ
};

}  // namespace

Removals eliminate_points(ConstMatrixRef upper, ConstVectorRef priors, ConstMatrixRef weights,
                          double budget, Index at_least, Interrupt interrupt) {
  Removals removals;
  const Index m = upper.rows();
  if (m == 0) return removals;
  require_memory(32.0 * m * m, "pruning points of this rank");
  Elimination elimination(upper, priors, weights, interrupt);
  for (Index count = 0; count < m; ++count) {
    const auto [slot, cost] = elimination.cheapest();
    const double total = removals.costs.back() + cost;
    if (count >= at_least && total > budget) break;
    removals.points.push_back(elimination.drop(slot));
    removals.costs.push_back(total);
    if (interrupt == Interrupt::kPoll) check_interrupt();
  }
  return removals;
}

}  // namespace klrl
