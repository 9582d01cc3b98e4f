#include "klrl/pruning/komp.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <string_view>

#include "klrl/dictionary/least_rank.hpp"
#include "klrl/pruning/elimination.hpp"
#include "klrl/pruning/reduction.hpp"
#include "klrl/support/memory.hpp"
#include "klrl/support/require.hpp"

namespace klrl {
namespace {

constexpr auto kAllColumns = Eigen::placeholders::all;

Pruned keep_every_point(ConstMatrixRef weights) {
  Indices indices(weights.rows());
  std::iota(indices.begin(), indices.end(), 0);
  return {std::move(indices), weights, 0};
}

// For each row, the first row with the same bytes.
Indices first_occurrences(ConstMatrixRef points) {
  const auto bytes = [&](Index i) {
    return std::string_view(reinterpret_cast<const char*>(points.row(i).data()),
                            points.cols() * sizeof(double));
  };
  Indices first(points.rows()), table(std::bit_ceil(2 * first.size()), -1);
  for (Index i = 0; i < points.rows(); ++i) {
    std::size_t slot = std::hash<std::string_view>()(bytes(i));
    while (table[slot &= table.size() - 1] >= 0 && bytes(table[slot]) != bytes(i)) ++slot;
    if (table[slot] < 0) table[slot] = i;
    first[i] = table[slot];
  }
  return first;
}

// Merges identical points and drops terms that are zero. The only error is what adding their
// weights rounds away, which the two-sum algorithm gives exactly.
Pruned merge_duplicates(const Kernel& kernel, ConstMatrixRef points, Matrix weights) {
  const Vector priors = gram_diagonal<double>(kernel, points);
  const Indices first = first_occurrences(Matrix(points.array() + 0.0));  // −0 + 0 is 0
  Pruned merged{{}, {}, 0};
  for (Index i = 0; i < points.rows(); ++i) {
    if (first[i] == i) continue;
    for (Index p = 0; p < weights.cols(); ++p) {
      const double a = weights(first[i], p), b = weights(i, p), sum = a + b, b_in_sum = sum - a;
      merged.error += std::abs((a - (sum - b_in_sum)) + (b - b_in_sum)) * std::sqrt(priors[i]);
      weights(first[i], p) = sum;
    }
  }
  for (Index i = 0; i < points.rows(); ++i) {
    if (first[i] == i && priors[i] != 0 && (weights.row(i).array() != 0).any()) {
      merged.indices.push_back(i);
    }
  }
  if (std::ssize(merged.indices) < points.rows()) {
    weights = Matrix(weights(merged.indices, kAllColumns));
  }
  merged.weights = std::move(weights);
  return merged;
}

// Projects f afresh on the pivots that are left after the first `count` removals, since the greedy
// loop's own weights have passed through K⁻¹.
Pruned project_on_survivors(const Kernel& kernel, Reduction& reduction, const Removals& removals,
                            Index count, Interrupt interrupt) {
  const Matrix &points = reduction.pivoting().points(), &weights = reduction.projected_weights();
  std::vector<bool> removed(reduction.rank()), kept(reduction.rank());
  for (Index t = 0; t < count; ++t) removed[removals.points[t]] = true;
  Indices survivors, lost;
  for (Index slot = 0; slot < reduction.rank(); ++slot) {
    if (!removed[slot]) survivors.push_back(slot);
  }
  Dictionary dictionary(kernel, points.cols());
  Indices slots =
      admit_pivots(dictionary, Matrix(points(survivors, kAllColumns)), 0, kNoSizeLimit, interrupt);
  for (Index& slot : slots) kept[slot = survivors[slot]] = true;
  for (Index slot = 0; slot < reduction.rank(); ++slot) {
    if (!kept[slot]) lost.push_back(slot);
  }
  const Matrix gained = dictionary.coefficients(dictionary.project_expansion(
      Matrix(points(lost, kAllColumns)), Matrix(weights(lost, kAllColumns)), interrupt));
  Matrix on_pivots = Matrix::Zero(reduction.rank(), weights.cols());
  for (Index i = 0; i < gained.rows(); ++i) {
    on_pivots.row(slots[i]) = weights.row(slots[i]) + gained.row(i);
  }

  const Indices& rows = reduction.pivoting().rows();
  std::ranges::sort(slots, {}, [&](Index slot) { return rows[slot]; });
  Pruned pruned{
      {}, on_pivots(slots, kAllColumns), std::sqrt(reduction.squared_distance(on_pivots))};
  for (const Index slot : slots) pruned.indices.push_back(rows[slot]);
  return pruned;
}

// The features of n points take 8nr bytes, and the greedy loop 32r².
void require_memory_to_prune(const Kernel& kernel, ConstMatrixRef points) {
  const auto bytes = [&](double rank) {
    return std::max(8 * (points.rows() + rank), 32 * rank) * rank;
  };
  if (fits_in_memory(bytes(points.rows()))) return;
  require_memory(bytes(least_rank(kernel, points)), "pruning points so far apart");
}

Pruned prune_distinct(const Kernel& kernel, ConstMatrixRef points, ConstMatrixRef weights,
                      double tol, Index max_size, Interrupt interrupt) {
  const bool may_keep_all = points.rows() <= max_size;
  if (points.rows() == 0 || (may_keep_all && tol == 0)) return keep_every_point(weights);
  require_memory_to_prune(kernel, points);
  const double budget = tol * tol;
  Reduction reduction(kernel, points, weights, budget, interrupt);
  const Index rank = reduction.rank(), at_least = std::max<Index>(rank - max_size, 0);
  const Removals removals =
      eliminate_points(reduction.upper(), reduction.pivoting().priors().head(rank),
                       reduction.projected_weights(), budget, at_least, interrupt);

  // The loop's costs are estimates. If the error bound exceeds `tol`, the last points dropped are
  // restored, more of them each time.
  for (Index count = std::ssize(removals.points), step = 1; count > 0 || rank < points.rows();
       step *= 2) {
    Pruned pruned = project_on_survivors(kernel, reduction, removals, count, interrupt);
    if (pruned.error <= tol || (count == at_least && !may_keep_all)) return pruned;
    if (count == 0) break;
    const double affordable = removals.costs[count] - (pruned.error * pruned.error - budget);
    count = std::max(count - step, at_least);
    while (count > at_least && removals.costs[count] > affordable) --count;
  }
  return keep_every_point(weights);
}

}  // namespace

Pruned komp(const Kernel& kernel, ConstMatrixRef points, ConstMatrixRef weights, double tol,
            Index max_size, Interrupt interrupt) {
  require(weights.rows() == points.rows(), "the weights have ", weights.rows(), " rows for ",
          points.rows(), " points");
  require(tol >= 0 && max_size >= 0, "tol and max_size must not be negative");
  require_memory(8.0 * (4 * points.size() + 6 * weights.size()), "pruning");
  const double largest =
      weights.size() > 0 ? weights.cwiseAbs().maxCoeff<Eigen::PropagateNaN>() : 0;
  require(std::isfinite(largest), "the weights must be finite");

  // Scaling by a power of two is exact, and keeps the weights' squares in range.
  const double scale = largest > 0 ? std::ldexp(1.0, std::max(std::ilogb(largest), -1000)) : 1;
  const Pruned merged = merge_duplicates(kernel, points, weights * (1 / scale));
  const double remaining_tol = tol / scale - merged.error;
  if (remaining_tol < 0 && points.rows() <= max_size) return keep_every_point(weights);

  Pruned pruned = prune_distinct(kernel, Matrix(points(merged.indices, kAllColumns)),
                                 merged.weights, std::max(remaining_tol, 0.0), max_size, interrupt);
  for (Index& index : pruned.indices) index = merged.indices[index];
  pruned.weights *= scale;
  pruned.error = (pruned.error + merged.error) * scale;
  require(pruned.weights.allFinite(), "the pruned weights overflow; rescale the weights");
  return pruned;
}

}  // namespace klrl
