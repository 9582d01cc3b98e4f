// Matrices in any layout. T is float or double, and no result depends on the layout.
#pragma once

#include <type_traits>

#include "klrl/support/interrupt.hpp"
#include "klrl/support/types.hpp"

namespace klrl {

// A matrix with any steps, so that one routine serves transposed and reversed operands.
template <class T>
struct Strided {
  T* data;
  Index rows, cols, row_step, col_step;

  T* at(Index i, Index j) const { return data + i * row_step + j * col_step; }
  Index size() const { return rows * cols; }
  Strided block(Index i, Index j, Index height, Index width) const {
    return {at(i, j), height, width, row_step, col_step};
  }
  Strided middle_rows(Index i, Index height) const { return block(i, 0, height, cols); }
  Strided transposed() const { return {data, cols, rows, col_step, row_step}; }
  Strided upside_down() const { return {at(rows - 1, 0), rows, cols, -row_step, col_step}; }
  Strided reversed() const { return upside_down().transposed().upside_down().transposed(); }
  operator Strided<const T>() const { return {data, rows, cols, row_step, col_step}; }
};

// Of an Eigen matrix, or of a map or block of one.
template <class Dense>
auto strided(Dense&& matrix) {
  return Strided<std::remove_pointer_t<decltype(matrix.data())>>{
      matrix.data(), matrix.rows(), matrix.cols(), matrix.rowStride(), matrix.colStride()};
}

// The routines below need positive steps.

// `to` has the shape of `from`, and contiguous rows.
template <class T>
void copy_matrix(Strided<const T> from, Strided<T> to);

template <class T>
MatrixOf<T> to_matrix(Strided<const T> from) {
  MatrixOf<T> to(from.rows, from.cols);
  copy_matrix<T>(from, strided(to));
  return to;
}

// `from` itself if its rows are contiguous, and else a copy that `room` holds.
template <class T>
Eigen::Map<const MatrixOf<T>, 0, Eigen::OuterStride<>> by_rows(Strided<const T> from,
                                                               MatrixOf<T>& room) {
  if (from.col_step != 1 && from.cols > 1) from = strided(room = to_matrix(from));
  return {from.data, from.rows, from.cols, Eigen::OuterStride<>(from.row_step)};
}

template <class T>
bool all_finite(Strided<const T> matrix);

// C += alpha·AB, where C has contiguous rows.
template <class T>
void add_strided_product(Strided<T> c, T alpha, Strided<const T> a, Strided<const T> b,
                         Interrupt interrupt = Interrupt::kDefer);

// With at most this many rows or columns in C, that product reads its large factor once, in place.
constexpr Index kThinProduct = 7;

// A caller's array. One that has a name is yet to be checked for NaN and infinity. That is then
// done a block at a time, just before the block is used, so that memory is read only once.
template <class T>
struct Input : Strided<const T> {
  const char* name = nullptr;

  Input(Strided<const T> values, const char* called = nullptr)
      : Strided<const T>(values), name(called) {}
  Input(Strided<T> values) : Strided<const T>(values) {}
  template <class Dense>
  Input(const Eigen::MatrixBase<Dense>& matrix) : Strided<const T>(strided(matrix.derived())) {}

  Strided<const T> checked_rows(Index first, Index count) const;
  Strided<const T> checked() const { return checked_rows(0, this->rows); }

  // For an input whose NaN or infinity would reach `result`, which may be quicker to read.
  void check_through(Strided<const T> result) const;
};

}  // namespace klrl
