#include "klrl/linalg/cholesky_factor.hpp"

#include <algorithm>

#include "klrl/support/memory.hpp"

namespace klrl {

void CholeskyFactor::solve_lower(double* v) const {
  const Index m = size(), stride = upper_.cols();
  const double* const inverse = inverse_pivots_.data();
  Index i = 0;
  for (; i + 4 <= m; i += 4) {
    const double *u0 = &upper_(i, i), *u1 = u0 + stride, *u2 = u1 + stride, *u3 = u2 + stride;
    const double v0 = v[i] * inverse[i];
    const double v1 = (v[i + 1] - u0[1] * v0) * inverse[i + 1];
    const double v2 = (v[i + 2] - u0[2] * v0 - u1[2] * v1) * inverse[i + 2];
    const double v3 = (v[i + 3] - u0[3] * v0 - u1[3] * v1 - u2[3] * v2) * inverse[i + 3];
    v[i] = v0, v[i + 1] = v1, v[i + 2] = v2, v[i + 3] = v3;
    add_rows<4>({-v0, -v1, -v2, -v3}, {u0 + 4, u1 + 4, u2 + 4, u3 + 4}, v + i + 4, m - i - 4);
  }
  for (; i < m; ++i) {
    v[i] *= inverse[i];
    for (Index j = i + 1; j < m; ++j) v[j] -= upper_(i, j) * v[i];
  }
}

void CholeskyFactor::solve_lower_transposed(double* v) const {
  const Index stride = upper_.cols();
  const double* const inverse = inverse_pivots_.data();
  Index i = size() - 4;
  for (; i >= 0; i -= 4) {
    const double *u0 = &upper_(i, i), *u1 = u0 + stride, *u2 = u1 + stride, *u3 = u2 + stride;
    const auto solved =
        dot_rows<4, double>({u0 + 4, u1 + 4, u2 + 4, u3 + 4}, v + i + 4, size() - i - 4);
    const double v3 = (v[i + 3] - solved[3]) * inverse[i + 3];
    const double v2 = (v[i + 2] - solved[2] - u2[3] * v3) * inverse[i + 2];
    const double v1 = (v[i + 1] - solved[1] - u1[3] * v3 - u1[2] * v2) * inverse[i + 1];
    const double v0 = (v[i] - solved[0] - u0[3] * v3 - u0[2] * v2 - u0[1] * v1) * inverse[i];
    v[i] = v0, v[i + 1] = v1, v[i + 2] = v2, v[i + 3] = v3;
  }
  for (i += 3; i >= 0; --i) {
    v[i] = (v[i] - dot(&upper_(i, i) + 1, v + i + 1, size() - i - 1)) * inverse[i];
  }
}

void CholeskyFactor::reserve(Index count) {
  if (count <= upper_.rows()) return;
  // An odd number of cache lines a row keeps the rows out of each other's cache sets.
  const Index capacity = round_up(std::max(count, upper_.rows() * 3 / 2), 16) + 8;
  require_memory(8.0 * capacity * capacity, "a Cholesky factor");
  inverse_pivots_.conservativeResize(capacity);
  upper_.conservativeResizeLike(Matrix::Zero(capacity, capacity));
}

void CholeskyFactor::append(const double* solved, double pivot) {
  reserve(size_ + 1);
  for (Index i = 0; i < size_; ++i) upper_(i, size_) = solved[i];
  upper_(size_, size_) = pivot;
  inverse_pivots_[size_++] = 1 / pivot;
}

void CholeskyFactor::extend(ConstMatrixRef columns) {
  const Index grown = columns.rows();
  reserve(grown);
  for (Index i = 0; i < grown; ++i) {
    const Index first = std::max(i, size_);
    upper_.row(i).segment(first, grown - first) = columns.row(i).tail(grown - first);
  }
  for (; size_ < grown; ++size_) inverse_pivots_[size_] = 1 / upper_(size_, size_);
}

const std::vector<Rotation>& CholeskyFactor::remove(Index index) {
  const Index last = --size_;
  // Dropping a column of Lᵀ leaves one entry under the diagonal in each later row.
  for (Index i = 0; i <= last; ++i) {
    double* const row = &upper_(i, 0);
    const Index from = std::max(i, index + 1);
    std::copy(row + from, row + last + 1, row + from - 1);
  }
  rotations_.clear();
  for (Index i = index; i < last; ++i) {
    double *const above = &upper_(i, i), *const below = &upper_(i + 1, i);
    const double pivot = std::sqrt(*above * *above + *below * *below);
    inverse_pivots_[i] = 1 / pivot;
    rotations_.push_back({*above * inverse_pivots_[i], *below * inverse_pivots_[i]});
    rotations_.back().apply(above + 1, below + 1, last - i - 1);
    *above = pivot;
    *below = 0;
  }
  return rotations_;
}

}  // namespace klrl
