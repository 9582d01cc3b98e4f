// The Cholesky factor L of a matrix that gains and loses rows and columns.
#pragma once

#include "klrl/linalg/vector_ops.hpp"

namespace klrl {

class CholeskyFactor {
 public:
  Index size() const { return size_; }
  ConstMatrixRef upper() const { return upper_.topLeftCorner(size_, size_); }  // Lᵀ
  auto inverse_pivots() const { return inverse_pivots_.head(size_); }

  // The vectors are padded, of size() values.
  void solve_lower(double* v) const;                        // v ← L⁻¹v
  void solve_lower_transposed(double* v) const;             // v ← L⁻ᵀv
  void solve_lower_transposed(double* v, double* w) const;  // both, in one pass

  // Makes room, so that growing to `count` rows cannot fail.
  void reserve(Index count);

  // L gains the row [solved, pivot], where solved (m) is L⁻¹ times the matrix's new column.
  void append(const double* solved, double pivot);

  // Lᵀ gains b columns, given as (m + b) × b. Entries under its diagonal are not read.
  void extend(ConstMatrixRef columns);

  // Drops a row and column of the matrix. Rotation i acted on rows (index + i, index + i + 1) of
  // Lᵀ.
  const std::vector<Rotation>& remove(Index index);

 private:
  template <std::size_t Count>
  void solve_each_transposed(std::array<double*, Count> vectors) const;

  // Lᵀ is stored, not L: solves then run along rows without horizontal sums, and a removal
  // rotates whole rows. Both arrays have a spare register at least, which holds zeros.
  Matrix upper_;
  Vector inverse_pivots_;
  Index size_ = 0;
  std::vector<Rotation> rotations_;
};

}  // namespace klrl
