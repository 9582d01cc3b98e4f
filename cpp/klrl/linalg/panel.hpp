// The register tile (BLAS's micro-kernel) under every matrix product and triangular solve: a strip
// of a few rows times a panel of a few packets. An entry's terms are added in order, so its
// rounding depends on the shapes alone: not on addresses, its place in a tile or the number of
// threads.
#pragma once

#include <algorithm>

#include "klrl/support/simd.hpp"

namespace klrl::panel {

// Registers: 4 × 3 sums, 3 operands and a broadcast fill 16. AVX-512 has 32, so twice the rows.
constexpr Index kRows = simd::kWide ? 8 : 4;
constexpr int kPackets = 3;
constexpr Index kLanes = simd::kLanes<double>;
constexpr Index kWidth = kPackets * kLanes;

// L1 holds a strip of this depth, and L2 the panels of this many columns (288 kB).
constexpr Index kDepth = 256;
constexpr Index kBlockColumns = 144;

// A product of so few rows cannot repay packing. It reads its right factor in place, this many rows
// at a time, which is about as many streams as a prefetcher follows.
constexpr Index kFewRows = 24;
constexpr Index kStreams = 16;

// Threads: a task has enough rows to repay packing its panels.
constexpr Index kTaskRows = 512;

// A multiply-add in this tile takes about half as long as those that parallel_for counts.
constexpr double kWorkPerTerm = 0.5;

// A matrix with any steps, so that one routine serves transposed and reversed operands.
template <class T>
struct Strided {
  T* data;
  Index rows, cols, row_step, col_step;

  T* at(Index i, Index j) const { return data + i * row_step + j * col_step; }
  Strided block(Index i, Index j, Index height, Index width) const {
    return {at(i, j), height, width, row_step, col_step};
  }
  Strided transposed() const { return {data, cols, rows, col_step, row_step}; }
  Strided upside_down() const { return {at(rows - 1, 0), rows, cols, -row_step, col_step}; }
  Strided reversed() const { return upside_down().transposed().upside_down().transposed(); }
};

inline Strided<const double> strided(const ConstMatrixRef& matrix) {
  return {matrix.data(), matrix.rows(), matrix.cols(), matrix.outerStride(), 1};
}
inline Strided<double> strided(MatrixRef& matrix) {
  return {matrix.data(), matrix.rows(), matrix.cols(), matrix.outerStride(), 1};
}

// Copies a matrix of at most Width columns into rows of exactly Width, padded with zeros.
template <Index Width, class T>
void pack(Strided<T> from, double* __restrict to) {
  if (from.cols < Width) {
    std::fill_n(to, from.rows * Width, 0.0);
    for (Index j = 0; j < from.cols; ++j) {
      for (Index i = 0; i < from.rows; ++i) to[i * Width + j] = *from.at(i, j);
    }
  } else if (from.col_step == 1) {
    for (Index i = 0; i < from.rows; ++i) {
      std::memcpy(to + i * Width, from.at(i, 0), Width * sizeof(double));
    }
  } else {
    Index i = 0;
    for (; std::abs(from.row_step) == 1 && i + kLanes <= from.rows; i += kLanes) {
      const Index lowest = from.row_step > 0 ? i : i + kLanes - 1;  // in memory
      for (Index j = 0; j < Width; j += kLanes) {
        simd::Square rows;
        simd::load_columns(from.at(lowest, j), from.col_step, rows);
#pragma GCC unroll 8
        for (Index r = 0; r < kLanes; ++r) {
          simd::store(to + (lowest + r * from.row_step) * Width + j, rows[r]);
        }
      }
    }
    for (; i < from.rows; ++i) {
      for (Index j = 0; j < Width; ++j) to[i * Width + j] = *from.at(i, j);
    }
  }
}

template <int Packets>
using Sums = simd::Packet<double>[kRows][Packets];

// Memory that a later tile needs. A tile fetches `step` more values of it with each of its terms.
struct Upcoming {
  const double* next = nullptr;
  Index step = 0;
};

// sums += strip · panel, where entry (r, k) of the strip is rows[r][k · step].
template <int Packets, bool Fetches = false>
[[gnu::always_inline]] inline void multiply(const double* const (&rows)[kRows], Index step,
                                            const double* panel, Index depth, Sums<Packets>& sums,
                                            Index panel_step = kWidth, Upcoming upcoming = {}) {
#pragma GCC unroll 2
  for (Index k = 0; k < depth; ++k, panel += panel_step) {
    if (Fetches) __builtin_prefetch(upcoming.next + k * upcoming.step, 0, 2);
    simd::Packet<double> right[Packets];
    for (int p = 0; p < Packets; ++p) right[p] = simd::load(panel + p * kLanes);
    for (Index r = 0; r < kRows; ++r) {
      const auto left = simd::broadcast(rows[r][k * step]);
      for (int p = 0; p < Packets; ++p) sums[r][p] += left * right[p];
    }
  }
}

// kRows rows, `step` apart, −= sums.
[[gnu::always_inline]] inline void subtract_sums(double* to, Index step,
                                                 const Sums<kPackets>& sums) {
#pragma GCC unroll 8
  for (Index r = 0; r < kRows; ++r, to += step) {
    for (int p = 0; p < kPackets; ++p) {
      simd::store(to + p * kLanes, simd::load(to + p * kLanes) - sums[r][p]);
    }
  }
}

// Calls body.operator()<Packets>() with the fewest packets that cover `columns`.
template <class Body>
void with_packets(Index columns, Body body) {
  static_assert(kPackets == 3);
  if (columns > 2 * kLanes) return body.template operator()<3>();
  if (columns > kLanes) return body.template operator()<2>();
  body.template operator()<1>();
}

// This thread's aligned workspace, valid until its next call here or to check_interrupt().
inline double* workspace(Index size) {
  thread_local Vector space;
  if (space.size() < size) space = Vector(size);
  return space.data();
}

}  // namespace klrl::panel
