// Per-sample vector routines. They allocate nothing, and their rounding does not depend on where
// the arrays lie in memory, which exact resuming relies on.
#pragma once

#include <algorithm>
#include <array>

#include "klrl/support/simd.hpp"

namespace klrl {

// A padded vector of n values has room for padded(n), with zeros after its own. A loop over it can
// then run to whole_packets(n), and needs no scalar tail.
constexpr Index padded(Index n) { return round_up(n, 2 * simd::kLanes<double>); }
constexpr Index whole_packets(Index n) { return round_up(n, simd::kLanes<double>); }

inline Vector padded_copy(ConstVectorRef values) {
  Vector copy = Vector::Zero(padded(values.size()));
  copy.head(values.size()) = values;
  return copy;
}

// rows[r] · x for each of `Rows` rows of length n, in one pass over x.
template <std::size_t Rows, class T>
[[gnu::always_inline]] inline std::array<T, Rows> dot_rows(const std::array<const T*, Rows>& rows,
                                                           const T* x, Index n) {
  constexpr Index kLanes = simd::kLanes<T>;
  simd::Packet<T> even[Rows], odd[Rows];
  simd::clear(even);
  simd::clear(odd);
  Index i = 0;
  for (; i + 2 * kLanes <= n; i += 2 * kLanes) {
#pragma GCC unroll 4
    for (std::size_t r = 0; r < Rows; ++r) {
      even[r] += simd::load(rows[r] + i) * simd::load(x + i);
      odd[r] += simd::load(rows[r] + i + kLanes) * simd::load(x + i + kLanes);
    }
  }
  if (i + kLanes <= n) {
#pragma GCC unroll 4
    for (std::size_t r = 0; r < Rows; ++r) even[r] += simd::load(rows[r] + i) * simd::load(x + i);
    i += kLanes;
  }
  std::array<T, Rows> sums;
#pragma GCC unroll 4
  for (std::size_t r = 0; r < Rows; ++r) sums[r] = simd::sum<T>(even[r] + odd[r]);
  for (; i < n; ++i) {
    for (std::size_t r = 0; r < Rows; ++r) sums[r] += rows[r][i] * x[i];
  }
  return sums;
}

template <class T>
inline T dot(const T* a, const T* b, Index n) {
  return dot_rows<1, T>({a}, b, n)[0];
}

inline double squared_norm(const double* x, Index n) { return dot(x, x, n); }

// y += Σ scales[r] · rows[r] for `Rows` rows of length n, in one pass over y.
template <std::size_t Rows>
inline void add_rows(const std::array<double, Rows>& scales,
                     const std::array<const double*, Rows>& rows, double* y, Index n) {
  constexpr Index kLanes = simd::kLanes<double>;
  const auto factors = scales;  // local copies cannot alias y
  const auto sources = rows;
  Index i = 0;
  for (; i + kLanes <= n; i += kLanes) {
    auto sum = simd::load(y + i);
    for (std::size_t r = 0; r < Rows; ++r) sum += factors[r] * simd::load(sources[r] + i);
    simd::store(y + i, sum);
  }
  for (; i < n; ++i) {
    for (std::size_t r = 0; r < Rows; ++r) y[i] += factors[r] * sources[r][i];
  }
}

// y += scale · x.
inline void axpy(double scale, const double* x, double* y, Index n) {
  add_rows<1>({scale}, {x}, y, n);
}

// y += Σ scale(r) · row(r) over r < count, for rows of length n. Zero scales cost nothing.
template <class Scale, class Row>
inline void add_combination(Index count, Scale scale, Row row, double* y, Index n) {
  std::array<double, 4> scales;
  std::array<const double*, 4> rows;
  std::size_t held = 0;
  for (Index r = 0; r < count; ++r) {
    if ((scales[held] = scale(r)) == 0) continue;
    rows[held] = row(r);
    if (++held == rows.size()) add_rows(scales, rows, y, n), held = 0;
  }
  for (std::size_t r = 0; r < held; ++r) axpy(scales[r], rows[r], y, n);
}

// y (n) += alpha · Aᵀx, for A (m × n) and x (m).
inline void add_combination(double alpha, const double* x, ConstMatrixRef a, double* y) {
  add_combination(
      a.rows(), [=](Index r) { return alpha * x[r]; },
      [&](Index r) { return a.data() + r * a.outerStride(); }, y, a.cols());
}

// y[r] = row(r) · x over r < count, for rows of length n.
template <class Row>
inline void dot_each(Index count, Row row, const double* x, Index n, double* y) {
  Index r = 0;
  for (; r + 4 <= count; r += 4) {
    const auto sums = dot_rows<4, double>({row(r), row(r + 1), row(r + 2), row(r + 3)}, x, n);
    std::copy(sums.begin(), sums.end(), y + r);
  }
  for (; r < count; ++r) y[r] = dot(row(r), x, n);
}

// y (m) = Ax, for A (m × n) and x (n).
inline void dot_each_row(ConstMatrixRef a, const double* x, double* y) {
  dot_each(a.rows(), [&](Index r) { return a.data() + r * a.outerStride(); }, x, a.cols(), y);
}

template <class T>
inline bool all_finite(const T* x, Index n) {
  simd::Packet<T> zeros{};  // 0·x is NaN exactly when x is not finite
  Index i = 0;
  const auto at = [&](Index packet) { return T{0} * simd::load(x + i + packet * simd::kLanes<T>); };
  for (; i + 4 * simd::kLanes<T> <= n; i += 4 * simd::kLanes<T>)
    zeros += (at(0) + at(1)) + (at(2) + at(3));
  for (; i + simd::kLanes<T> <= n; i += simd::kLanes<T>) zeros += at(0);
  T total = simd::sum<T>(zeros);
  for (; i < n; ++i) total += T{0} * x[i];
  return total == 0;
}

// A Givens rotation: (a, b) ← (c·a + s·b, c·b − s·a).
struct Rotation {
  double c, s;

  template <class Value>  // doubles or packets
  void apply(Value& a, Value& b) const {
    const Value rotated = c * a + s * b;
    b = c * b - s * a;
    a = rotated;
  }
};

}  // namespace klrl
