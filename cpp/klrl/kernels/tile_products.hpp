// Products of kernel values with weights, while a tile of them is in L1.
#pragma once

#include <algorithm>

#include "klrl/kernels/gram.hpp"
#include "klrl/kernels/tile_loops.hpp"

namespace klrl {

// Rows of weights, with a value for each packed point: a padded matrix, or the points' own columns.
template <class T>
struct WeightRows {
  const T* data;
  Index rows, row_step, panel_step;
};

// sums[r][p] += values[r] · weights[p], for `Outputs` rows of weights and whole panels.
template <int Outputs, class T>
void add_dots(const TileBuffer<T>& values, Index rows, Index columns, WeightRows<T> weights,
              T* sums, Index sum_stride) {
  simd::Packet<T> lanes[kTileRows][Outputs];
  simd::clear(lanes);
  for (Index j = 0; j < columns; j += kPanelWidth<T>, weights.data += weights.panel_step) {
#pragma GCC unroll 1
    for (Index lane = 0; lane < kPanelWidth<T>; lane += simd::kLanes<T>) {
      for (Index r = 0; r < kTileRows; ++r) {
        for (int p = 0; p < Outputs; ++p) {
          lanes[r][p] += simd::load(values.rows[r] + j + lane) *
                         simd::load(weights.data + p * weights.row_step + lane);
        }
      }
    }
  }
  for (Index r = 0; r < kTileRows; ++r) {
    for (int p = 0; p < Outputs && r < rows; ++p) {
      sums[r * sum_stride + p] += simd::sum<T>(lanes[r][p]);
    }
  }
}

// The same for any number of rows of weights.
template <class T>
void add_tile_products(const TileBuffer<T>& values, Index rows, Index columns,
                       WeightRows<T> weights, T* sums, Index sum_stride) {
  for (Index p = 0; p < weights.rows; p += kOutputsAtOnce) {
    const auto add = weights.rows - p >= kOutputsAtOnce ? add_dots<kOutputsAtOnce, T>
                     : weights.rows - p == 2            ? add_dots<2, T>
                                                        : add_dots<1, T>;
    add(values, rows, columns, weights, sums + p, sum_stride);
    weights.data += kOutputsAtOnce * weights.row_step;
  }
}

// values = k(x, y) for at most kTileRows rows of x and `columns` points from `first` on, with zeros
// up to kTileRows and a whole panel. Returns that padded width.
template <class T>
Index evaluate_padded_tile(const Kernel& kernel, const T* x, Index x_stride, Index rows,
                           const PackedPoints<T>& y, Index first, Index columns,
                           TileBuffer<T>& values) {
  const Index width = round_up(columns, kPanelWidth<T>);
  evaluate_tile<T>(kernel, {x, x_stride, rows, y.panel(first), width, y.dimension(), values.rows[0],
                            kTileColumns});
  for (Index r = columns < width ? 0 : rows; r < kTileRows; ++r) {
    std::fill(values.rows[r] + (r < rows ? columns : 0), values.rows[r] + width, T{0});
  }
  return width;
}

// Weights (m × p) as a row for each output, padded with zeros to whole panels.
template <class T>
MatrixOf<T> weights_by_output(ConstMatrixRefOf<T> weights) {
  MatrixOf<T> rows = MatrixOf<T>::Zero(weights.cols(), round_up(weights.rows(), kPanelWidth<T>));
  rows.leftCols(weights.rows()) = weights.transpose();
  return rows;
}

// gram_product(), for a caller that keeps its weights_by_output().
template <class T>
MatrixOf<T> gram_product_by_output(const Kernel& kernel, ConstMatrixRefOf<T> x,
                                   const PackedPoints<T>& y, const MatrixOf<T>& by_output,
                                   Interrupt interrupt);

}  // namespace klrl
