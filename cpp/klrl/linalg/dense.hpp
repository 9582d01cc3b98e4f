// Matrix products, factorisations and solves. Eigen's versions compile slowly, so they are
// instantiated here once: call these in place of operator*, llt() and triangularView().
#pragma once

#include "klrl/support/types.hpp"

namespace klrl {

// Which factors of a product are transposed.
enum class Product { kAB, kAtB, kABt };

// C += alpha · AB, AᵀB or ABᵀ.
void add_product(MatrixRef c, double alpha, ConstMatrixRef a, ConstMatrixRef b,
                 Product form = Product::kAB);
Matrix product(ConstMatrixRef a, ConstMatrixRef b, Product form = Product::kAB);

// C (m × m, symmetric) += alpha · AᵀA, for A (n × m). Both triangles are written.
void add_gram(MatrixRef c, double alpha, ConstMatrixRef a);

// Overwrites A with the upper-triangular U of A = UᵀU. False if A is not positive definite.
[[nodiscard]] bool cholesky(MatrixRef a);

// Triangular solves in place, for upper-triangular U (m × m).
void solve_upper(ConstMatrixRef u, MatrixRef b);             // B (m × p) ← U⁻¹B
void solve_upper_transposed(ConstMatrixRef u, MatrixRef b);  // B (m × p) ← U⁻ᵀB
void solve_upper_right(ConstMatrixRef u, MatrixRef b);       // B (n × m) ← BU⁻¹

// A⁻¹B for a positive definite A. Throws if A is not.
Matrix solve_positive(Matrix a, Matrix b);

// A⁻¹B for any square A, by LU with partial pivoting.
Matrix solve_general(ConstMatrixRef a, ConstMatrixRef b);

// A vector seen as a matrix of one column.
inline Eigen::Map<Matrix> as_column(Vector& v) { return {v.data(), v.size(), 1}; }
inline Eigen::Map<const Matrix> as_column(const Vector& v) { return {v.data(), v.size(), 1}; }

}  // namespace klrl
