// Points laid out for SIMD: panels of kPanelWidth points, each stored column by column.
#pragma once

#include "klrl/kernels/tile_sizes.hpp"

namespace klrl {

template <class T>
class PackedPoints {
 public:
  static constexpr Index kWidth = kPanelWidth<T>;

  explicit PackedPoints(Index dimension) : dimension_(dimension) {}

  explicit PackedPoints(ConstMatrixRefOf<T> points)
      : dimension_(points.cols()),
        size_(points.rows()),
        values_(VectorOf<T>::Zero(padded_size() * dimension_)) {
    for (Index i = 0; i < size_; ++i) write(i, points.row(i).data());
  }

  Index size() const { return size_; }
  Index dimension() const { return dimension_; }
  Index padded_size() const { return round_up(size_, kWidth); }

  // The panel that starts at point `first`, a multiple of kWidth. Spare lanes hold finite values.
  const T* panel(Index first) const { return values_.data() + first * dimension_; }

  void push_back(const T* point) {
    if (size_ * dimension_ == values_.size()) {
      values_.conservativeResizeLike(VectorOf<T>::Zero(std::max(2 * size_, kWidth) * dimension_));
    }
    write(size_++, point);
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
  void write(Index i, const T* point) {
    T* to = first_coordinate(i);
    for (Index k = 0; k < dimension_; ++k) to[k * kWidth] = point[k];
  }

  Index dimension_, size_ = 0;
  VectorOf<T> values_;
};

}  // namespace klrl
