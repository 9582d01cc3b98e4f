// The features Ψ (m × n) of n points, which pivoting extends by a few rows at a time. Each such
// layer is stored as the panels that the register tile reads, so a pass streams Ψ and copies none.
#pragma once

#include <functional>

#include "klrl/linalg/packed_triangle.hpp"
#include "klrl/support/interrupt.hpp"

namespace klrl {

class FeaturePanels {
 public:
  // Writes the new pivots' kernel values against the points from `left` on, as many as `out` takes.
  using KernelValues = std::function<void(Index left, MatrixRef out)>;

  // `known` (n × m) holds the features so far.
  explicit FeaturePanels(ConstMatrixRef known);

  Index rows() const { return rows_; }
  Matrix columns(const Indices& which) const;

  // Swaps column first + t with column others[t], for each t in turn.
  void swap_columns(Index first, const Indices& others);

  // Makes the b columns from `first` on pivots, with `corner` (b × b) as their own new rows. Each
  // later column gains corner⁻ᵀ(kernel values − Ψ_pivotsᵀψ), and its residual loses their squares.
  // A kernel value takes `value_work` multiply-adds.
  void add_layer(Index first, const Matrix& corner, const KernelValues& kernel_values,
                 double value_work, Vector& residuals, Interrupt interrupt);

  // out (m × b) = the first b columns, which are pivots. Each has zeros under its own row.
  void copy_pivots(MatrixRef out, Interrupt interrupt) const;

  // (m × p) = the last columns times `weights`, which has a row for each of them.
  Matrix last_columns_times(ConstMatrixRef weights, Interrupt interrupt) const;

  void clear();

 private:
  struct Layer {
    Index top, height;
  };

  void begin_layer(Index height);
  Index offset(Layer layer, Index column) const;
  template <class Body>
  void for_each_layer(double values, Body body, Interrupt interrupt = Interrupt::kDefer) const;
  void solve_block(const panel::PackedTriangle& triangle, Index left, Index columns,
                   double* values);
  template <int Packets>
  void add_columns_times(Index left, Index right, const double* weights, double* total) const;

  Index size_, rows_ = 0;
  std::vector<Layer> layers_;
  ScratchMatrix values_;  // with spare rows; a layer has its rows' memory, in its own order
};

}  // namespace klrl
