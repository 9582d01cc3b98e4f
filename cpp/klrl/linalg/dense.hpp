// Matrix products, factorisations and solves. Call these in place of Eigen's operator*, llt() and
// triangularView(), which cannot use the pool or be interrupted, and round by an array's address.
#pragma once

#include "klrl/support/interrupt.hpp"
#include "klrl/support/types.hpp"

namespace klrl {

// Which factors of a product are transposed.
enum class Product { kAB, kAtB, kABt };

// C += alpha · AB, AᵀB or ABᵀ.
void add_product(MatrixRef c, double alpha, ConstMatrixRef a, ConstMatrixRef b,
                 Product form = Product::kAB, Interrupt interrupt = Interrupt::kDefer);
Matrix product(ConstMatrixRef a, ConstMatrixRef b, Product form = Product::kAB);

// C (symmetric) += alpha · AᵀA, or AAᵀ in the form kABt. Both triangles are written.
void add_gram(MatrixRef c, double alpha, ConstMatrixRef a, Product form = Product::kAtB,
              Interrupt interrupt = Interrupt::kDefer);

// The same for C's upper triangle alone. What lies under the diagonal is left meaningless.
void add_upper_gram(MatrixRef c, double alpha, ConstMatrixRef a, Product form = Product::kAtB,
                    Interrupt interrupt = Interrupt::kDefer);

// C's upper triangle += ABᵀ, likewise.
void add_upper_product(MatrixRef c, ConstMatrixRef a, ConstMatrixRef b, Interrupt interrupt);

// Copies a square matrix's upper triangle into its lower one.
void mirror_upper(MatrixRef c);

// Overwrites A, of which it reads the upper triangle, with the U of A = UᵀU and zeros under the
// diagonal. False if A is not positive definite.
[[nodiscard]] bool cholesky(MatrixRef a, Interrupt interrupt = Interrupt::kDefer);

// Triangular solves in place, for upper-triangular U (m × m).
void solve_upper(ConstMatrixRef u, MatrixRef b);             // B (m × p) ← U⁻¹B
void solve_upper_transposed(ConstMatrixRef u, MatrixRef b);  // B (m × p) ← U⁻ᵀB
void solve_upper_right(ConstMatrixRef u, MatrixRef b);       // B (n × m) ← BU⁻¹

// B (m × p) ← (UᵀU)⁻¹B, for the U that cholesky() leaves.
void cholesky_solve(ConstMatrixRef u, MatrixRef b);

// Writes the upper triangle of (UᵀU)⁻¹. What lies under the diagonal is left meaningless.
void upper_inverse_of_gram(ConstMatrixRef u, MatrixRef out,
                           Interrupt interrupt = Interrupt::kDefer);

// A⁻¹B for a positive definite A. Throws if A is not.
Matrix solve_positive(Matrix a, Matrix b);

// A⁻¹B for any square A, by Eigen's LU. It is serial and cannot be interrupted.
Matrix solve_general(ConstMatrixRef a, ConstMatrixRef b);

// A vector seen as a matrix of one column.
inline Eigen::Map<Matrix> as_column(Vector& v) { return {v.data(), v.size(), 1}; }
inline Eigen::Map<const Matrix> as_column(const Vector& v) { return {v.data(), v.size(), 1}; }

}  // namespace klrl
