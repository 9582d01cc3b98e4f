// The register tile (BLAS's micro-kernel) under every matrix product and triangular solve: a strip
// of a few rows times a panel of a few packets. An entry's terms are added in order, so its
// rounding depends on the shapes alone: not on addresses, its place in a tile or the number of
// threads.
#pragma once

#include <algorithm>

#include "klrl/linalg/strided.hpp"
#include "klrl/support/simd.hpp"

namespace klrl::panel {

// Registers: 4 × 3 sums, 3 operands and a broadcast fill 16. AVX-512 has 32, so twice the rows.
constexpr Index kRows = simd::kWide ? 8 : 4;
constexpr int kPackets = 3;
constexpr Index kLanes = simd::kLanes<double>;
template <class T>
constexpr Index kWidthOf = kPackets * simd::kLanes<T>;
constexpr Index kWidth = kWidthOf<double>;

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

using klrl::strided;

// Copies a matrix of at most Width columns into rows of exactly Width, padded with zeros.
template <Index Width, class From, class T>
void pack(Strided<From> from, T* __restrict to) {
  constexpr Index kSide = simd::kLanes<T>;
  if (from.cols < Width) {
    std::fill_n(to, from.rows * Width, T{0});
    for (Index j = 0; j < from.cols; ++j) {
      for (Index i = 0; i < from.rows; ++i) to[i * Width + j] = *from.at(i, j);
    }
  } else if (from.col_step == 1) {
    for (Index i = 0; i < from.rows; ++i) {
      std::memcpy(to + i * Width, from.at(i, 0), Width * sizeof(T));
    }
  } else {
    Index i = 0;
    for (; Width % kSide == 0 && std::abs(from.row_step) == 1 && i + kSide <= from.rows;
         i += kSide) {
      const Index lowest = from.row_step > 0 ? i : i + kSide - 1;  // in memory
      for (Index j = 0; j < Width; j += kSide) {
        simd::SquareOf<T> rows;
        simd::load_columns<T>(from.at(lowest, j), from.col_step, rows);
#pragma GCC unroll 16
        for (Index r = 0; r < kSide; ++r) {
          simd::store(to + (lowest + r * from.row_step) * Width + j, rows[r]);
        }
      }
    }
    for (; i < from.rows; ++i) {
      for (Index j = 0; j < Width; ++j) to[i * Width + j] = *from.at(i, j);
    }
  }
}

template <int Packets, class T = double>
using Sums = simd::Packet<T>[kRows][Packets];

// Memory that a later tile needs. A tile fetches `step` more values of it with each of its terms.
struct Upcoming {
  const double* next = nullptr;
  Index step = 0;
};

// sums += strip · panel, where entry (r, k) of the strip is rows[r][k · step].
template <int Packets, bool Fetches = false, class T>
[[gnu::always_inline]] inline void multiply(const T* const (&rows)[kRows], Index step,
                                            const T* panel, Index depth, Sums<Packets, T>& sums,
                                            Index panel_step = kWidthOf<T>,
                                            Upcoming upcoming = {}) {
#pragma GCC unroll 2
  for (Index k = 0; k < depth; ++k, panel += panel_step) {
    if (Fetches) __builtin_prefetch(upcoming.next + k * upcoming.step, 0, 2);
    simd::Packet<T> right[Packets];
    for (int p = 0; p < Packets; ++p) right[p] = simd::load(panel + p * simd::kLanes<T>);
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
template <class T = double, class Body>
void with_packets(Index columns, Body body) {
  static_assert(kPackets == 3);
  if (columns > 2 * simd::kLanes<T>) return body.template operator()<3>();
  if (columns > simd::kLanes<T>) return body.template operator()<2>();
  body.template operator()<1>();
}

// This thread's aligned workspace, valid until its next call here or to check_interrupt().
template <class T = double>
T* workspace(Index size) {
  thread_local VectorOf<T> space;
  if (space.size() < size) space = VectorOf<T>(size);
  return space.data();
}

}  // namespace klrl::panel
