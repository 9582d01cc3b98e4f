#include "klrl/kernels/pull_back.hpp"

#include <cmath>
#include <optional>

#include "klrl/kernels/derivatives.hpp"
#include "klrl/kernels/tile_products.hpp"
#include "klrl/support/require.hpp"
#include "klrl/support/thread_pool.hpp"

namespace klrl {
namespace {

// The g of ∂k(x, y)/∂x = g(x, y)·(y − x). For Matérn's order ν it has order ν − 1.
// Empty unless k is an RBF or a smooth Matérn kernel, on all columns with one length scale.
std::optional<Kernel> slope_kernel(const Kernel& kernel) {
  const Kernel::Node& node = kernel.node();
  if (node.nu < 1.5 || node.inverse_length.size() != 1 || !node.dims.empty()) return {};
  const double inverse = node.inverse_length[0], share = 1 - 1 / node.nu;
  State state = kernel.state();
  state.set("variance", node.variance * inverse * inverse / share);
  state.set("length_scale", Vector(Vector::Constant(1, std::sqrt(share) / inverse)));
  if (std::isfinite(node.nu)) state.set("nu", node.nu - 1);
  return Kernel(state);
}

Matrix pull_back_by_jacobian(const Kernel& kernel, ConstMatrixRef x, const PackedPoints<double>& y,
                             ConstMatrixRef weights, ConstMatrixRef cotangents) {
  const Matrix gradients = gram_product_gradient(kernel, x, y, weights);
  Matrix out = Matrix::Zero(x.rows(), x.cols());
  for (Index p = 0; p < weights.cols(); ++p) {
    out += cotangents.col(p).asDiagonal() * gradients.middleCols(p * x.cols(), x.cols());
  }
  return out;
}

// values[r][j] *= cotangents[r]·(the weights of point j), and totals[r] += their sum.
void weigh_tile(TileBuffer<double>& values, Index rows, Index columns, const double* cotangents,
                Index cotangent_stride, WeightRows<double> weights, double* totals) {
  constexpr Index kLanes = simd::kLanes<double>;
  const double* outer[kTileRows];
  for (Index r = 0; r < kTileRows; ++r) {
    outer[r] = cotangents + std::min(r, rows - 1) * cotangent_stride;
  }
  simd::Packet<double> sums[kTileRows];
  simd::clear(sums);
  for (Index j = 0; j < columns; j += kPanelWidth<double>, weights.data += weights.panel_step) {
    simd::Packet<double> mixed[kTileRows][kPanelPackets];
    simd::clear(mixed);
    for (Index p = 0; p < weights.rows; ++p) {
#pragma GCC unroll 8
      for (Index r = 0; r < kTileRows; ++r) {
        for (Index q = 0; q < kPanelPackets; ++q) {
          mixed[r][q] += outer[r][p] * simd::load(weights.data + p * weights.row_step + q * kLanes);
        }
      }
    }
#pragma GCC unroll 8
    for (Index r = 0; r < kTileRows; ++r) {
      for (Index q = 0; q < kPanelPackets; ++q) {
        double* const at = values.rows[r] + j + q * kLanes;
        mixed[r][q] *= simd::load(at);
        simd::store(at, mixed[r][q]);
        sums[r] += mixed[r][q];
      }
    }
  }
#pragma GCC unroll 8
  for (Index r = 0; r < kTileRows; ++r) totals[r] += simd::sum<double>(sums[r]);
}

}  // namespace

Matrix gram_product_pull_back(const Kernel& kernel, ConstMatrixRef x, const PackedPoints<double>& y,
                              const Matrix& by_output, ConstMatrixRef cotangents) {
  const Index n = x.rows(), m = y.size(), d = x.cols(), outputs = by_output.rows();
  require_matching_points(kernel, d, y.dimension());
  require(cotangents.rows() == n && cotangents.cols() == outputs, "cotangents must have shape (", n,
          ", ", outputs, ")");
  const std::optional<Kernel> slope = slope_kernel(kernel);
  if (!slope) {
    return pull_back_by_jacobian(kernel, x, y, Matrix(by_output.leftCols(m).transpose()),
                                 cotangents);
  }

  // With hᵢⱼ = g(xᵢ, yⱼ)·(weightsⱼ·cotangentsᵢ), row i is Σⱼ hᵢⱼyⱼ − xᵢ·Σⱼ hᵢⱼ.
  constexpr Index kWidth = kPanelWidth<double>;
  Matrix out = Matrix::Zero(n, d);
  const auto pull_block = [&](Index task) {
    TileBuffer<double> h;
    double totals[kRowsPerTask] = {};
    const Index top = task * kRowsPerTask, bottom = std::min(n, top + kRowsPerTask);
    for (Index j = 0; j < m; j += kTileColumns) {
      for (Index i = top; i < bottom; i += kTileRows) {
        const Index rows = std::min(kTileRows, bottom - i);
        const Index columns = evaluate_padded_tile(*slope, x.row(i).data(), x.outerStride(), rows,
                                                   y, j, std::min(kTileColumns, m - j), h);
        weigh_tile(h, rows, columns, cotangents.row(i).data(), cotangents.outerStride(),
                   {by_output.data() + j, outputs, by_output.cols(), kWidth}, totals + (i - top));
        add_tile_products(h, rows, columns, {y.panel(j), d, kWidth, d * kWidth}, &out(i, 0), d);
      }
    }
    for (Index i = top; i < bottom; ++i) out.row(i) -= totals[i - top] * x.row(i);
  };
  parallel_for(ceil_div(n, kRowsPerTask), (2 * d + kProfileWork + outputs) * n * m, pull_block);
  return out;
}

}  // namespace klrl
