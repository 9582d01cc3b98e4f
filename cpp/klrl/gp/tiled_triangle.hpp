// A symmetric matrix S with a zero diagonal, kept as its strict lower triangle T: S = T + Tᵀ.
// Square tiles, one register wide, lie in the order that a product reads them, so a pass is one
// stream through half the matrix. Entries on and above the diagonal, or past size(), are zero.
#pragma once

#include "klrl/linalg/vector_ops.hpp"

namespace klrl {

class TiledTriangle {
 public:
  static constexpr Index kTile = simd::kLanes<double>, kArea = kTile * kTile;

  Index size() const { return size_; }
  double operator()(Index row, Index column) const { return values_[offset(row, column)]; }
  double& operator()(Index row, Index column) { return values_[offset(row, column)]; }

  // Appends rows and columns of zeros.
  void grow(Index count);

  // out = S·x, for padded vectors of size().
  void times(const double* x, double* out) const;

  // The same for each row of x, as a matrix product.
  void times(ConstMatrixRef x, MatrixRef out) const;

  // out[i] = xᵢᵀ·S·xᵢ for each row of x, in half the work of that product.
  void quadratic_forms(ConstMatrixRef x, double* out) const;

  // S ← scale·S − Σ weights[k]·vₖvₖᵀ off the diagonal. The rows vₖ end in zeros up to a whole tile.
  void downdate(double scale, ConstMatrixRef rows, const double* weights);

  // For A = S + diag(diagonal): applies rotation i to rows and columns (first + i, first + i + 1),
  // in order, up to the last, and then drops the last row and column.
  void rotate_and_shrink(Index first, const Rotation* rotations, double* diagonal);

 private:
  // Where a panel, a row of tiles, starts.
  static constexpr Index panel_offset(Index panel) { return panel * (panel + 1) / 2 * kArea; }
  static constexpr Index offset(Index row, Index column) {
    const auto r = static_cast<std::size_t>(row), c = static_cast<std::size_t>(column);
    return panel_offset(r / kTile) + c / kTile * kArea + r % kTile * kTile + c % kTile;
  }

  Index size_ = 0;
  Vector values_;
};

}  // namespace klrl
