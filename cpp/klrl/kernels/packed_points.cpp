#include "klrl/kernels/packed_points.hpp"

#include "klrl/linalg/squares.hpp"

namespace klrl {

template <class T>
void PackedPoints<T>::write_columns(Index first, Strided<const T> points) {
  constexpr Index kLanes = simd::kLanes<T>;
  if (size_ == 0) return;
  T* const values = values_.data() + first * kWidth;
  const Index dimension = dimension_, columns = points.cols;
  const auto packet = [=](Index top) {
    return values + (top - top % kWidth) * dimension + top % kWidth;
  };
  each_square(points, [=](Index top, Index left, const simd::SquareOf<T>& square)
                          __attribute__((always_inline)) {
                            T* const to = packet(top) + left * kWidth;
#pragma GCC unroll 16
                            for (Index k = 0; k < kLanes; ++k) {
                              if (left + k < columns) simd::store(to + k * kWidth, square[k]);
                            }
                          });
  for (Index top = size_ - size_ % kLanes; top < padded_size(); top += kLanes) {
    const auto is_point = simd::lane_numbers<T>() < static_cast<T>(size_ - top);
    for (Index k = 0; k < columns; ++k) {
      T* const to = packet(top) + k * kWidth;
      simd::store(to, is_point ? simd::load(to) : simd::broadcast(*points.at(size_ - 1, k)));
    }
  }
}

template <class T>
void PackedPoints<T>::unpack(MatrixRefOf<T> rows) const {
  for (Index top = 0; top < size_; top += kWidth) {
    const Index count = std::min(kWidth, size_ - top);
    copy_matrix<T>({panel(top), count, dimension_, 1, kWidth},
                   strided(rows.middleRows(top, count)));
  }
}

template class PackedPoints<float>;
template class PackedPoints<double>;

}  // namespace klrl
