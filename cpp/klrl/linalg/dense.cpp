// The factorisations. Both halve their matrix, so that nearly all the work is in products.
#include "klrl/linalg/dense.hpp"

#include <cmath>

#include "klrl/linalg/panel.hpp"
#include "klrl/linalg/vector_ops.hpp"
#include "klrl/support/require.hpp"

namespace klrl {
namespace {

constexpr Index kUnblockedSize = 32;

bool factorize_upper(MatrixRef a, Interrupt interrupt) {
  const Index m = a.rows();
  if (m > kUnblockedSize) {
    // Halves are capped so that no step runs long between polls.
    const Index head = std::min(round_up(m / 2, panel::kWidth), panel::kTaskRows), tail = m - head;
    if (!factorize_upper(a.topLeftCorner(head, head), interrupt)) return false;
    solve_upper_transposed(a.topLeftCorner(head, head), a.topRightCorner(head, tail));
    add_upper_gram(a.bottomRightCorner(tail, tail), -1, a.topRightCorner(head, tail), Product::kAtB,
                   interrupt);
    return factorize_upper(a.bottomRightCorner(tail, tail), interrupt);
  }
  for (Index i = 0; i < m; ++i) {
    add_combination(
        i, [&](Index k) { return -a(k, i); }, [&](Index k) { return &a(k, i); }, &a(i, i), m - i);
    if (!(a(i, i) > 0 && std::isfinite(a(i, i)))) return false;
    a(i, i) = std::sqrt(a(i, i));
    a.row(i).tail(m - i - 1) *= 1 / a(i, i);
  }
  return true;
}

// Applies the elimination of columns [first, middle) to columns [middle, last).
void carry_elimination(Matrix& a, Index first, Index middle, Index last) {
  const Index done = middle - first, below = a.rows() - middle;
  Matrix unit_upper = a.block(first, first, done, done).transpose();
  unit_upper.diagonal().setOnes();
  MatrixRef right = a.block(first, middle, done, last - middle);
  solve_upper_transposed(unit_upper, right);
  add_product(a.block(middle, middle, below, last - middle), -1,
              a.block(middle, first, below, done), right);
}

// LU with partial pivoting on columns [first, last) of a, whose whole rows it swaps. L's unit
// diagonal is not stored.
void eliminate_columns(Matrix& a, Index first, Index last) {
  if (last - first > panel::kWidth) {
    const Index middle = first + round_up((last - first) / 2, panel::kWidth);
    eliminate_columns(a, first, middle);
    carry_elimination(a, first, middle, last);
    return eliminate_columns(a, middle, last);
  }
  for (Index j = first; j < last; ++j) {
    Index pivot = j;
    for (Index i = j + 1; i < a.rows(); ++i) {
      if (std::abs(a(i, j)) > std::abs(a(pivot, j))) pivot = i;
    }
    a.row(j).swap(a.row(pivot));
    if (a(j, j) == 0) continue;
    for (Index i = j + 1; i < a.rows(); ++i) {
      a(i, j) /= a(j, j);
      axpy(-a(i, j), &a(j, j) + 1, &a(i, j) + 1, last - j - 1);
    }
  }
}

}  // namespace

bool cholesky(MatrixRef a, Interrupt interrupt) {
  require(a.rows() == a.cols(), "only a square matrix has a Cholesky factor");
  const bool positive = factorize_upper(a, interrupt);
  for (Index i = 0; i < a.rows(); ++i) a.row(i).head(i).setZero();
  return positive;
}

Matrix solve_positive(Matrix a, Matrix b) {
  require(cholesky(a), "a system that should be positive definite is not");
  solve_upper_transposed(a, b);
  solve_upper(a, b);
  return b;
}

Matrix solve_general(ConstMatrixRef a, ConstMatrixRef b) {
  const Index m = b.rows();
  require(a.rows() == m && a.cols() == m, "a ", a.rows(), " × ", a.cols(),
          " system cannot solve for ", m, " unknowns");
  Matrix both(m, m + b.cols());
  both.leftCols(m) = a;
  both.rightCols(b.cols()) = b;
  eliminate_columns(both, 0, m);
  carry_elimination(both, 0, m, both.cols());
  solve_upper(both.leftCols(m), both.rightCols(b.cols()));
  return both.rightCols(b.cols());
}

}  // namespace klrl
