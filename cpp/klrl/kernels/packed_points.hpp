// Points laid out for SIMD: panels of kPanelWidth points, each stored column by column.
#pragma once

#include "klrl/kernels/tile_sizes.hpp"

namespace klrl {

template <class T>
class PackedPoints {
 public:
  static constexpr Index kWidth = kPanelWidth<T>;

  explicit PackedPoints(Index dimension) : dimension_(dimension) {}

  explicit PackedPoints(ConstMatrixRefOf<T> points) : PackedPoints(points.cols(), points.rows()) {
    write_rows(0, points);
  }

  // Room for `size` points, all of which write_rows() must then fill.
  PackedPoints(Index dimension, Index size)
      : dimension_(dimension), size_(size), values_(padded_size() * dimension) {}

  // `first` is a multiple of kWidth. Spare lanes repeat the last point.
  void write_rows(Index first, ConstMatrixRefOf<T> points) {
    T* __restrict to = values_.data() + first * dimension_;
    for (Index top = 0; top < points.rows(); top += kWidth) {
      const T* rows[kWidth];
      for (Index r = 0; r < kWidth; ++r) {
        rows[r] = points.data() + std::min(top + r, points.rows() - 1) * points.outerStride();
      }
      for (Index k = 0; k < points.cols(); ++k) {
        for (const T* row : rows) *to++ = row[k];
      }
    }
  }

  Index size() const { return size_; }
  Index dimension() const { return dimension_; }
  Index padded_size() const { return round_up(size_, kWidth); }

  // The panel that starts at point `first`, a multiple of kWidth. Spare lanes repeat real points.
  const T* panel(Index first) const { return values_.data() + first * dimension_; }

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

  Index dimension_, size_ = 0;
  VectorOf<T> values_;
};

}  // namespace klrl
