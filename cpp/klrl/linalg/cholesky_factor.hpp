// The Cholesky factor L of a matrix that gains and loses rows and columns.
#pragma once

#include "klrl/linalg/vector_ops.hpp"

namespace klrl {

class CholeskyFactor {
 public:
  Index size() const { return size_; }
  ConstMatrixRef upper() const { return upper_.topLeftCorner(size_, size_); }  // Lᵀ

  // v has size() values.
  void solve_lower(double* v) const;             // v ← L⁻¹v
  void solve_lower_transposed(double* v) const;  // v ← L⁻ᵀv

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
  // Lᵀ is stored, not L: solves then run along rows without horizontal sums, and a removal
  // rotates whole rows. Both arrays have spare capacity.
  Matrix upper_;
  Vector inverse_pivots_;
  Index size_ = 0;
  std::vector<Rotation> rotations_;
};

}  // namespace klrl
