#include "klrl/linalg/cholesky_factor.hpp"

#include <algorithm>

#include "klrl/support/memory.hpp"

namespace klrl {
namespace {

// Fetches column j of the next rows, which are too short for the hardware to learn in time. A cache
// line holds several registers, so the rows take turns.
[[gnu::always_inline]] inline void prefetch_rows(const double* rows, Index stride, std::size_t j) {
  constexpr std::size_t kLanes = simd::kLanes<double>, kTurns = 64 / KLRL_VECTOR_BYTES;
  for (std::size_t r = 0; r < kLanes; r += kTurns) {
    __builtin_prefetch(rows + (r + j / kLanes % kTurns) % kLanes * stride + j, 0, 2);
  }
}

}  // namespace

// Both solves go a register of unknowns at a time. The last few are padded into a register too,
// which may read the factor's spare columns; those are always finite. Scaling by the pivots comes
// first, so that each unknown waits for only one multiply-add after the one before it.

void CholeskyFactor::solve_lower(double* v) const {
  constexpr Index kLanes = simd::kLanes<double>;
  const Index m = size(), stride = upper_.cols(), whole = m - m % kLanes;
  const double* const inverse = inverse_pivots_.data();
  simd::Packet<double> tail;
  for (Index r = 0; r < kLanes; ++r) tail[r] = whole + r < m ? v[whole + r] : 0;
  for (Index i = 0; i < whole; i += kLanes) {
    const double* const u = &upper_(i, 0);
    double x[kLanes];
#pragma GCC unroll 8
    for (Index r = 0; r < kLanes; ++r) {
      x[r] = v[i + r] * inverse[i + r];
#pragma GCC unroll 8
      for (Index k = 0; k < r; ++k) x[r] -= u[k * stride + i + r] * inverse[i + r] * x[k];
      v[i + r] = x[r];
    }
    const auto eliminate = [&](simd::Packet<double> rest, Index j) {
#pragma GCC unroll 8
      for (Index r = 0; r < kLanes; ++r) rest -= x[r] * simd::load(u + r * stride + j);
      return rest;
    };
    for (Index j = i + kLanes; j < whole; j += kLanes) {
      prefetch_rows(u + kLanes * stride, stride, j);
      simd::store(v + j, eliminate(simd::load(v + j), j));
    }
    if (whole < m) tail = eliminate(tail, whole);
  }
  for (Index i = whole; i < m; ++i) {
    v[i] = tail[i - whole] * inverse[i];
    tail -= v[i] * simd::load(&upper_(i, whole));
  }
}

void CholeskyFactor::solve_lower_transposed(double* v) const {
  constexpr Index kLanes = simd::kLanes<double>;
  const Index m = size(), stride = upper_.cols(), whole = m - m % kLanes;
  const double* const inverse = inverse_pivots_.data();
  for (Index i = m - 1; i >= whole; --i) {
    double rest = v[i];
    for (Index j = m - 1; j > i; --j) rest -= upper_(i, j) * v[j];
    v[i] = rest * inverse[i];
  }
  simd::Packet<double> tail;
  for (Index r = 0; r < kLanes; ++r) tail[r] = whole + r < m ? v[whole + r] : 0;
  for (Index i = whole - kLanes; i >= 0; i -= kLanes) {
    const double* const u = &upper_(i, 0);
    simd::Packet<double> sums[kLanes] = {};
    const auto add = [&](simd::Packet<double> solved, Index j) {
#pragma GCC unroll 8
      for (Index r = 0; r < kLanes; ++r) sums[r] += simd::load(u + r * stride + j) * solved;
    };
    if (whole < m) add(tail, whole);
    for (Index j = whole - kLanes; j > i; j -= kLanes) {
      prefetch_rows(i > 0 ? u - kLanes * stride : u, stride, j);
      add(simd::load(v + j), j);
    }
    double x[kLanes];
#pragma GCC unroll 8
    for (Index r = kLanes - 1; r >= 0; --r) {
      x[r] = (v[i + r] - simd::sum<double>(sums[r])) * inverse[i + r];
#pragma GCC unroll 8
      for (Index k = kLanes - 1; k > r; --k) x[r] -= u[r * stride + i + k] * inverse[i + r] * x[k];
    }
    simd::Packet<double> solved;  // stored whole, so that the next rows can load it at once
#pragma GCC unroll 8
    for (Index r = 0; r < kLanes; ++r) solved[r] = x[r];
    simd::store(v + i, solved);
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
