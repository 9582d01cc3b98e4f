// Reads a matrix of any layout as packets that run down its columns, a square at a time.
#pragma once

#include <algorithm>

#include "klrl/linalg/strided.hpp"
#include "klrl/support/simd.hpp"

namespace klrl {

// columns[k] = the matrix's column left + k, from row `top` on. Lanes past its last row, and
// packets past its last column, mean nothing. They may hold what lies between its own entries.
template <class T>
[[gnu::always_inline]] inline void load_square(const Strided<const T>& matrix, Index top,
                                               Index left, simd::SquareOf<T>& columns) {
  constexpr Index kLanes = simd::kLanes<T>;
  const Index rows = std::min(kLanes, matrix.rows - top),
              cols = std::min(kLanes, matrix.cols - left);
  const T *const corner = matrix.at(top, left), *const last =
                                                    matrix.at(matrix.rows - 1, matrix.cols - 1);
  const bool down = matrix.row_step == 1 && (matrix.col_step != 1 || matrix.cols == 1);
  const Index step = down ? matrix.col_step : matrix.row_step, count = down ? cols : rows;
  if ((down || matrix.col_step == 1) && last - corner >= (count - 1) * step + kLanes - 1) {
    const T* from = corner;
#pragma GCC unroll 16
    for (Index i = 0; i < kLanes; ++i) {
      columns[i] = simd::load(from);
      from += i + 1 < count ? step : 0;
    }
    if (!down) simd::transpose(columns);
    return;
  }
  T values[kLanes][kLanes] = {};
  for (Index i = 0; i < rows; ++i) {
    for (Index k = 0; k < cols; ++k) values[k][i] = *matrix.at(top + i, left + k);
  }
#pragma GCC unroll 16
  for (Index k = 0; k < kLanes; ++k) columns[k] = simd::load(values[k]);
}

// Calls visit(top, left, columns) for every square, along the lines that are contiguous in memory.
// For each `top`, `left` ascends.
template <class T, class Visit>
[[gnu::always_inline]] inline void each_square(const Strided<const T> matrix, Visit visit) {
  constexpr Index kLanes = simd::kLanes<T>;
  const bool down = matrix.row_step < matrix.col_step;
  const Index outer = down ? matrix.cols : matrix.rows, inner = down ? matrix.rows : matrix.cols;
  const Index step = down ? matrix.col_step : matrix.row_step;
  const bool contiguous = (down ? matrix.row_step : matrix.col_step) == 1;
  // Fetching the next lines early pays only where they come from beyond L2.
  const bool fetches = matrix.size() * sizeof(T) >= 2 << 20;
  for (Index a = 0; a < outer; a += kLanes) {
    simd::SquareOf<T> columns;
    Index b = 0;
    for (; contiguous && a + kLanes <= outer && b + kLanes <= inner; b += kLanes) {
      const T* from = matrix.data + a * step + b;
#pragma GCC unroll 16
      for (Index i = 0; i < kLanes; ++i, from += step) {
        columns[i] = simd::load(from);
        if (fetches) __builtin_prefetch(from + kLanes * step, 0, 2);
      }
      if (!down) simd::transpose(columns);
      visit(down ? b : a, down ? a : b, columns);
    }
    for (; b < inner; b += kLanes) {
      load_square(matrix, down ? b : a, down ? a : b, columns);
      visit(down ? b : a, down ? a : b, columns);
    }
  }
}

}  // namespace klrl
