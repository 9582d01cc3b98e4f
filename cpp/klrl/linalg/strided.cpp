#include "klrl/linalg/strided.hpp"

#include "klrl/linalg/squares.hpp"
#include "klrl/linalg/vector_ops.hpp"
#include "klrl/support/require.hpp"

namespace klrl {

template <class T>
void copy_matrix(Strided<const T> from, Strided<T> to) {
  constexpr Index kLanes = simd::kLanes<T>, kBand = 256;  // rows whose lines stay in cache
  if (from.size() == 0) return;
  if (from.cols < kLanes) {
    for (Index top = 0; top < from.rows; top += kBand) {
      for (Index j = 0; j < from.cols; ++j) {
        const Index bottom = std::min(from.rows, top + kBand);
        for (Index i = top; i < bottom; ++i) *to.at(i, j) = *from.at(i, j);
      }
    }
    return;
  }
  if (from.col_step == 1) {
    for (Index i = 0; i < from.rows; ++i) std::copy_n(from.at(i, 0), from.cols, to.at(i, 0));
    return;
  }
  for (Index band = 0; band < from.rows; band += kBand) {
    for (Index j = 0; j < from.cols; j += kLanes) {
      const Index left =
          std::min(j, from.cols - kLanes);  // the last square overlaps the one before
      for (Index top = band; top < std::min(from.rows, band + kBand); top += kLanes) {
        simd::SquareOf<T> rows;
        load_square(from.transposed(), left, top, rows);
#pragma GCC unroll 16
        for (Index r = 0; r < kLanes; ++r) {
          if (top + r < from.rows) simd::store(to.at(top + r, left), rows[r]);
        }
      }
    }
  }
}

template <class T>
bool all_finite(Strided<const T> matrix) {
  if (matrix.size() == 0) return true;
  // One pass over narrow gaps too is quicker than a pass for each line.
  const Index span = matrix.at(matrix.rows - 1, matrix.cols - 1) - matrix.data + 1;
  if (span <= 2 * matrix.size() && all_finite(matrix.data, span)) return true;
  if (matrix.row_step < matrix.col_step) matrix = matrix.transposed();
  bool finite = true;
  for (Index i = 0; i < matrix.rows && finite; ++i) {
    if (matrix.col_step == 1 && matrix.cols >= simd::kLanes<T>) {
      finite = all_finite(matrix.at(i, 0), matrix.cols);
    } else {
      for (Index j = 0; j < matrix.cols; ++j) finite &= std::isfinite(*matrix.at(i, j));
    }
  }
  return finite;
}

template <class T>
Strided<const T> Input<T>::checked_rows(Index first, Index count) const {
  const Strided<const T> part = this->middle_rows(first, count);
  require(!name || all_finite(part), name, " must be finite, but holds NaN or infinity");
  return part;
}

template <class T>
void Input<T>::check_through(Strided<const T> result) const {
  if (name && (result.size() == 0 || result.size() > this->size() || !all_finite(result)))
    checked();
}

#define KLRL_INSTANTIATE_STRIDED(T)                           \
  template void copy_matrix<T>(Strided<const T>, Strided<T>); \
  template bool all_finite<T>(Strided<const T>);              \
  template struct Input<T>;
KLRL_INSTANTIATE_STRIDED(float)
KLRL_INSTANTIATE_STRIDED(double)

}  // namespace klrl
