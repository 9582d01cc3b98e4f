#include "klrl/linalg/cholesky_factor.hpp"

#include <algorithm>

#include "klrl/support/memory.hpp"

namespace klrl {
namespace {

constexpr Index kUnknowns = simd::kLanes<double>;  // solved together

// Fetches a cache line of each of the next rows, which are too short for the hardware prefetcher.
// It costs more than it saves if a register is a whole line, or if the factor stays in L2.
[[gnu::always_inline]] inline void prefetch_rows(const double* rows, Index stride) {
  constexpr Index kMaxCachedStride = 256;
  if (simd::kWide || stride <= kMaxCachedStride) return;
#pragma GCC unroll 8
  for (Index r = 0; r < kUnknowns; ++r) __builtin_prefetch(rows + r * stride, 0, 2);
}

}  // namespace

// Both solves go a register of unknowns at a time, and find zeros past size(). Scaling by the
// pivots comes first, so that each unknown waits for only one multiply-add after the one before.
// The unknowns are stored as one packet, since loading a packet after stores of its lanes stalls.

void CholeskyFactor::solve_lower(double* v) const {
  const Index m = whole_packets(size_), stride = upper_.cols();
  const double* const inverse = inverse_pivots_.data();
  for (Index i = 0; i < m; i += kUnknowns) {
    const double* const u = upper_.data() + i * stride;
    double x[kUnknowns];
    simd::Packet<double> solved{};
#pragma GCC unroll 8
    for (Index r = 0; r < kUnknowns; ++r) {
      x[r] = v[i + r] * inverse[i + r];
#pragma GCC unroll 8
      for (Index k = 0; k < r; ++k) x[r] -= u[k * stride + i + r] * inverse[i + r] * x[k];
      solved[r] = x[r];
    }
    const auto eliminate = [&](Index j) {
      auto rest = simd::load(v + j);
#pragma GCC unroll 8
      for (Index r = 0; r < kUnknowns; ++r) rest -= x[r] * simd::load(u + r * stride + j);
      simd::store(v + j, rest);
    };
    Index j = i + kUnknowns;
    for (; j + simd::kLineValues <= m; j += simd::kLineValues) {
      prefetch_rows(u + kUnknowns * stride + j, stride);
#pragma GCC unroll 4
      for (Index part = 0; part < simd::kLineValues; part += kUnknowns) eliminate(j + part);
    }
    for (; j < m; j += kUnknowns) eliminate(j);
    simd::store(v + i, solved);
  }
}

template <std::size_t Count>
void CholeskyFactor::solve_each_transposed(std::array<double*, Count> vectors) const {
  const Index m = whole_packets(size_), stride = upper_.cols();
  const double* const inverse = inverse_pivots_.data();
  for (Index i = m - kUnknowns; i >= 0; i -= kUnknowns) {
    const double* const u = upper_.data() + i * stride;
    simd::Packet<double> sums[Count][kUnknowns];
    simd::clear(sums);
    for (Index j = m - kUnknowns; j > i; j -= kUnknowns) {
      if (j % simd::kLineValues == 0 && i > 0) prefetch_rows(u - kUnknowns * stride + j, stride);
#pragma GCC unroll 8
      for (Index r = 0; r < kUnknowns; ++r) {
#pragma GCC unroll 2
        for (std::size_t c = 0; c < Count; ++c) {
          sums[c][r] += simd::load(u + r * stride + j) * simd::load(vectors[c] + j);
        }
      }
    }
#pragma GCC unroll 2
    for (std::size_t c = 0; c < Count; ++c) {
      const auto rest =
          (simd::load(vectors[c] + i) - simd::sum_each(sums[c])) * simd::load(inverse + i);
      double x[kUnknowns];
      simd::Packet<double> solved{};
#pragma GCC unroll 8
      for (Index r = kUnknowns - 1; r >= 0; --r) {
        x[r] = rest[r];
#pragma GCC unroll 8
        for (Index k = kUnknowns - 1; k > r; --k) {
          x[r] -= u[r * stride + i + k] * inverse[i + r] * x[k];
        }
        solved[r] = x[r];
      }
      simd::store(vectors[c] + i, solved);
    }
  }
}

void CholeskyFactor::solve_lower_transposed(double* v) const { solve_each_transposed<1>({v}); }

void CholeskyFactor::solve_lower_transposed(double* v, double* w) const {
  solve_each_transposed<2>({v, w});
}

void CholeskyFactor::reserve(Index count) {
  if (count + kUnknowns <= upper_.rows()) return;
  // An odd number of cache lines a row keeps the rows out of each other's cache sets.
  const Index capacity = round_up(std::max(count, upper_.rows() * 3 / 2), 16) + 8;
  require_memory(8.0 * capacity * capacity, "a Cholesky factor");
  inverse_pivots_.conservativeResizeLike(Vector::Zero(capacity));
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
  inverse_pivots_[last] = 0;
  const Index end = whole_packets(last + 1);
  for (Index i = 0; i <= index; ++i) {
    double* const row = &upper_(i, 0);
    for (Index j = index; j <= last; j += kUnknowns) simd::store(row + j, simd::load(row + j + 1));
  }
  // Dropping a column of Lᵀ leaves one entry under the diagonal in each later row. Such a row moves
  // left as it is rotated. The next diagonal entry is found in scalars, so that the next rotation
  // need not wait for the whole row.
  rotations_.clear();
  const simd::Packet<double> lane = simd::lane_numbers<double>();
  double diagonal = upper_(index, index);
  for (Index i = index; i < last; ++i) {
    double *const above = &upper_(i, 0), *const below = &upper_(i + 1, 0);
    const double under = below[i + 1], pivot = std::sqrt(diagonal * diagonal + under * under);
    inverse_pivots_[i] = 1 / pivot;
    const Rotation rotation{diagonal * inverse_pivots_[i], under * inverse_pivots_[i]};
    rotations_.push_back(rotation);
    diagonal = rotation.c * below[i + 2] - rotation.s * above[i + 1];
    const auto rotate_packet = [&](Index j, auto finish) {
      auto first = simd::load(above + j), second = simd::load(below + j + 1);
      rotation.apply(first, second);
      finish(first, second);
      simd::store(above + j, first);
      simd::store(below + j, second);
    };
    Index j = i - i % kUnknowns;
    rotate_packet(j,
                  [&, on_diagonal = lane == static_cast<double>(i - j)](auto& first, auto& second) {
                    first = on_diagonal ? simd::broadcast(pivot) : first;
                    second = on_diagonal ? simd::Packet<double>{} : second;
                  });
    while ((j += kUnknowns) < end) rotate_packet(j, [](auto&, auto&) {});
  }
  return rotations_;
}

}  // namespace klrl
