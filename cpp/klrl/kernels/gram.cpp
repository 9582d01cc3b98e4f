#include "klrl/kernels/gram.hpp"

#include <algorithm>

#include "klrl/kernels/tile_products.hpp"
#include "klrl/linalg/vector_ops.hpp"
#include "klrl/support/memory.hpp"
#include "klrl/support/require.hpp"
#include "klrl/support/thread_pool.hpp"

namespace klrl {
namespace {

// How many packed points make a block of about kBlockBytes.
template <class T>
Index block_columns(Index dimension) {
  const Index columns = ceil_div(kBlockBytes, dimension * Index{sizeof(T)});
  return round_up(columns, columns < kTileColumns ? kPanelWidth<T> : kTileColumns);
}

// out (rows × [first, last)) for at most kTileRows rows; `out` points at column 0.
template <class T>
void evaluate_strip(const Kernel& kernel, const T* x, Index x_stride, Index rows,
                    const PackedPoints<T>& y, Index first, Index last, T* out, Index out_stride) {
  constexpr Index kWidth = kPanelWidth<T>;
  const Index whole = last - (last - first) % kWidth;
  for (Index j = first; j < whole; j += kTileColumns) {
    const Index columns = std::min(kTileColumns, whole - j);
    const Index next = j + columns < whole ? columns : rows * out_stride + first - j;
    evaluate_tile<T>(
        kernel, {x, x_stride, rows, y.panel(j), columns, y.dimension(), out + j, out_stride, next});
  }
  if (whole == last) return;
  T edge[kTileRows][kWidth];
  evaluate_tile<T>(kernel,
                   {x, x_stride, rows, y.panel(whole), kWidth, y.dimension(), edge[0], kWidth});
  for (Index r = 0; r < rows; ++r) std::copy_n(edge[r], last - whole, out + r * out_stride + whole);
}

}  // namespace

void require_matching_points(const Kernel& kernel, Index x_columns, Index y_columns) {
  require(x_columns == y_columns, "the points have ", x_columns, " columns, expected ", y_columns);
  kernel.require_dimension(x_columns);
}

void require_weights(Index rows, Index points) {
  require(rows == points, "the weights have ", rows, " rows for ", points, " points");
}

void gram_row(const Kernel& kernel, const double* x, const PackedPoints<double>& y, double* out) {
  static_assert(padded(1) == kPanelWidth<double>);
  const Index m = y.size(), end = y.padded_size();
  for (Index j = 0; j < end; j += kTileColumns) {
    const Index columns = std::min(kTileColumns, end - j);
    evaluate_tile<double>(kernel, {x, 0, 1, y.panel(j), columns, y.dimension(), out + j, 0});
  }
  for (Index j = m - m % simd::kLanes<double>; j < end; j += simd::kLanes<double>) {
    const auto is_point = simd::lane_numbers<double>() < static_cast<double>(m - j);
    simd::store(out + j, is_point ? simd::load(out + j) : simd::Packet<double>{});
  }
}

template <class T>
void gram(const Kernel& kernel, ConstMatrixRefOf<T> x, const PackedPoints<T>& y, MatrixRefOf<T> out,
          Interrupt interrupt, bool symmetric) {
  const Index n = x.rows(), m = y.size();
  require_matching_points(kernel, x.cols(), y.dimension());
  require(out.rows() == n && out.cols() == m, "out must have shape (", n, ", ", m, ")");
  const Index width = block_columns<T>(x.cols()), row_blocks = ceil_div(n, kRowsPerTask);
  const bool mirror = symmetric && x.cols() >= kMinMirroredDimension;
  const auto fill_block = [&](Index task) {
    const Index top = task % row_blocks * kRowsPerTask, bottom = std::min(n, top + kRowsPerTask);
    const Index start = task / row_blocks * width, right = std::min(m, start + width);
    const Index left = mirror ? std::max(start, top) : start;
    for (Index i = top; i < bottom && left < right; i += kTileRows) {
      evaluate_strip(kernel, x.row(i).data(), x.outerStride(), std::min(kTileRows, n - i), y, left,
                     right, out.row(i).data(), out.outerStride());
    }
    for (Index j = std::max(left, bottom); mirror && j < right; ++j) {
      for (Index i = top; i < bottom; ++i) out(j, i) = out(i, j);
    }
  };
  parallel_for(row_blocks * ceil_div(m, width), (x.cols() + kProfileWork) * n * m, fill_block,
               interrupt);
}

Matrix gram(const Kernel& kernel, ConstMatrixRef x, ConstMatrixRef y, Interrupt interrupt) {
  require_memory(8.0 * x.rows() * y.rows(), "the Gram matrix");
  Matrix out(x.rows(), y.rows());
  gram<double>(kernel, x, PackedPoints<double>(y), out, interrupt);
  return out;
}

template <class T>
VectorOf<T> gram_diagonal(const Kernel& kernel, ConstMatrixRefOf<T> x) {
  kernel.require_dimension(x.cols());
  VectorOf<T> diagonal(x.rows());
  for (Index i = 0; i < x.rows(); ++i) diagonal[i] = kernel.self(x.row(i).data(), x.cols());
  return diagonal;
}

template <class T>
MatrixOf<T> gram_product(const Kernel& kernel, ConstMatrixRefOf<T> x, const PackedPoints<T>& y,
                         ConstMatrixRefOf<T> weights, Interrupt interrupt) {
  require_weights(weights.rows(), y.size());
  return gram_product_by_output<T>(kernel, x, y, weights_by_output<T>(weights), interrupt);
}

template <class T>
MatrixOf<T> gram_product_by_output(const Kernel& kernel, ConstMatrixRefOf<T> x,
                                   const PackedPoints<T>& y, const MatrixOf<T>& by_output,
                                   Interrupt interrupt) {
  const Index n = x.rows(), m = y.size(), outputs = by_output.rows();
  require_matching_points(kernel, x.cols(), y.dimension());
  require_memory(1.0 * sizeof(T) * n * outputs, "the product");
  MatrixOf<T> out = MatrixOf<T>::Zero(n, outputs);
  const Index width = std::min(kTileColumns, block_columns<T>(x.cols()));
  const auto multiply_rows = [&](Index task) {
    TileBuffer<T> values;
    const Index top = task * kRowsPerTask, bottom = std::min(n, top + kRowsPerTask);
    for (Index j = 0; j < m; j += width) {
      const WeightRows<T> weights{by_output.data() + j, outputs, by_output.cols(), kPanelWidth<T>};
      for (Index i = top; i < bottom; i += kTileRows) {
        const Index rows = std::min(kTileRows, bottom - i);
        const Index columns = evaluate_padded_tile(kernel, x.row(i).data(), x.outerStride(), rows,
                                                   y, j, std::min(width, m - j), values);
        add_tile_products(values, rows, columns, weights, out.row(i).data(), outputs);
      }
      if (interrupt == Interrupt::kPoll) check_interrupt();
    }
  };
  parallel_for(ceil_div(n, kRowsPerTask), (x.cols() + kProfileWork + outputs) * n * m,
               multiply_rows, interrupt);
  return out;
}

#define KLRL_INSTANTIATE_GRAM(T)                                                                   \
  template void gram<T>(const Kernel&, ConstMatrixRefOf<T>, const PackedPoints<T>&,                \
                        MatrixRefOf<T>, Interrupt, bool);                                          \
  template VectorOf<T> gram_diagonal<T>(const Kernel&, ConstMatrixRefOf<T>);                       \
  template MatrixOf<T> gram_product<T>(const Kernel&, ConstMatrixRefOf<T>, const PackedPoints<T>&, \
                                       ConstMatrixRefOf<T>, Interrupt);                            \
  template MatrixOf<T> gram_product_by_output<T>(                                                  \
      const Kernel&, ConstMatrixRefOf<T>, const PackedPoints<T>&, const MatrixOf<T>&, Interrupt);
KLRL_INSTANTIATE_GRAM(float)
KLRL_INSTANTIATE_GRAM(double)

}  // namespace klrl
