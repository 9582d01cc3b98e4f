// Points laid out for SIMD: panels of kPanelWidth points, each stored column by column.
#pragma once

#include "klrl/kernels/tile_sizes.hpp"
#include "klrl/linalg/strided.hpp"

namespace klrl {

template <class T>
class PackedPoints {
 public:
  static constexpr Index kWidth = kPanelWidth<T>;

  explicit PackedPoints(Index dimension) : dimension_(dimension) {}

  explicit PackedPoints(Input<T> points) {
    resize(points.cols, points.rows);
    write_columns(0, points);
  }

  // Makes room for `size` points, all of whose columns must then be written.
  void resize(Index dimension, Index size) {
    dimension_ = dimension, size_ = size;
    values_.resize(padded_size() * dimension);
  }

  // Sets every point's columns from `first` on. Spare lanes repeat the last point.
  void write_columns(Index first, Strided<const T> points);

  void unpack(MatrixRefOf<T> rows) const;

  Index size() const { return size_; }
  Index dimension() const { return dimension_; }
  Index padded_size() const { return round_up(size_, kWidth); }

  // The panel that starts at point `first`, a multiple of kWidth. Spare lanes repeat real points.
  const T* panel(Index first) const { return values_.data() + first * dimension_; }
  T* panel(Index first) { return values_.data() + first * dimension_; }

  void push_back(const T* point) {
    if (size_ * dimension_ == values_.size()) {
      values_.conservativeResizeLike(VectorOf<T>::Zero(std::max(2 * size_, kWidth) * dimension_));
    }
    const Index lanes = size_ % kWidth == 0 ? kWidth : 1;
    T* to = first_coordinate(size_++);
    for (Index k = 0; k < dimension_; ++k) std::fill_n(to + k * kWidth, lanes, point[k]);
  }

  void erase(Index index) {
    for (Index i = index; i + 1 < size_; ++i) {
      T* to = first_coordinate(i);
      const T* from = first_coordinate(i + 1);
      for (Index k = 0; k < dimension_; ++k) to[k * kWidth] = from[k * kWidth];
    }
    --size_;
  }

 private:
  T* first_coordinate(Index i) {
    return values_.data() + (i - i % kWidth) * dimension_ + i % kWidth;
  }

  Index dimension_ = 0, size_ = 0;
  VectorOf<T> values_;
};

}  // namespace klrl
