#include "klrl/linalg/dense.hpp"

#include <Eigen/Cholesky>
#include <Eigen/LU>
#include <algorithm>

#include "klrl/support/require.hpp"
#include "klrl/support/thread_pool.hpp"

namespace klrl {
namespace {

constexpr Index kTaskRows = 256;  // enough to amortise Eigen's packing of the other factor

// Calls body(first, count) on fixed blocks of rows.
template <class Body>
void for_row_blocks(Index rows, double work, Body body) {
  parallel_for(ceil_div(rows, kTaskRows), work, [&](Index block) {
    body(block * kTaskRows, std::min(kTaskRows, rows - block * kTaskRows));
  });
}

void require_triangle_fits(ConstMatrixRef u, Index size) {
  require(u.rows() == size && u.cols() == size, "a ", u.rows(), " × ", u.cols(),
          " factor cannot solve for ", size, " unknowns");
}

}  // namespace

void add_product(MatrixRef c, double alpha, ConstMatrixRef a, ConstMatrixRef b, Product form) {
  const bool at = form == Product::kAtB, bt = form == Product::kABt;
  const Index depth = at ? a.rows() : a.cols();
  require(c.rows() == (at ? a.cols() : a.rows()) && c.cols() == (bt ? b.rows() : b.cols()) &&
              depth == (bt ? b.cols() : b.rows()),
          "the shapes of a matrix product do not match");
  for_row_blocks(c.rows(), 1.0 * c.size() * depth, [&](Index first, Index count) {
    MatrixRef block = c.middleRows(first, count);
    const ConstMatrixRef left =
        at ? a.block(0, first, depth, count) : a.block(first, 0, count, depth);
    if (at) {
      block.noalias() += alpha * left.transpose() * b;
    } else if (bt) {
      block.noalias() += alpha * left * b.transpose();
    } else {
      block.noalias() += alpha * left * b;
    }
  });
}

Matrix product(ConstMatrixRef a, ConstMatrixRef b, Product form) {
  Matrix c = Matrix::Zero(form == Product::kAtB ? a.cols() : a.rows(),
                          form == Product::kABt ? b.rows() : b.cols());
  add_product(c, 1, a, b, form);
  return c;
}

void add_gram(MatrixRef c, double alpha, ConstMatrixRef a) {
  require(c.rows() == a.cols() && c.cols() == a.cols(), "the shapes of a Gram update do not match");
  if (a.size() == 0) return;
  for_row_blocks(c.rows(), 0.5 * c.size() * a.rows(), [&](Index first, Index count) {
    const ConstMatrixRef columns = a.middleCols(first, count);
    const Index rest = c.cols() - first - count;
    MatrixRef diagonal = c.block(first, first, count, count);
    diagonal.selfadjointView<Eigen::Upper>().rankUpdate(columns.transpose(), alpha);
    add_product(c.block(first, first + count, count, rest), alpha, columns, a.rightCols(rest),
                Product::kAtB);
  });
  c.triangularView<Eigen::StrictlyLower>() = c.transpose();
}

bool cholesky(MatrixRef a) {
  require(a.rows() == a.cols(), "only a square matrix has a Cholesky factor");
  const Eigen::LLT<MatrixRef, Eigen::Upper> factor(a);
  a.triangularView<Eigen::StrictlyLower>().setZero();
  return factor.info() == Eigen::Success && a.diagonal().allFinite();
}

void solve_upper(ConstMatrixRef u, MatrixRef b) {
  require_triangle_fits(u, b.rows());
  if (b.size() > 0) u.triangularView<Eigen::Upper>().solveInPlace(b);
}

void solve_upper_transposed(ConstMatrixRef u, MatrixRef b) {
  require_triangle_fits(u, b.rows());
  if (b.size() > 0) u.transpose().triangularView<Eigen::Lower>().solveInPlace(b);
}

void solve_upper_right(ConstMatrixRef u, MatrixRef b) {
  require_triangle_fits(u, b.cols());
  if (b.size() == 0) return;
  for_row_blocks(b.rows(), 0.5 * b.size() * b.cols(), [&](Index first, Index count) {
    MatrixRef block = b.middleRows(first, count);
    u.triangularView<Eigen::Upper>().solveInPlace<Eigen::OnTheRight>(block);
  });
}

Matrix solve_positive(Matrix a, Matrix b) {
  require(cholesky(a), "a system that should be positive definite is not");
  solve_upper_transposed(a, b);
  solve_upper(a, b);
  return b;
}

Matrix solve_general(ConstMatrixRef a, ConstMatrixRef b) {
  require_triangle_fits(a, b.rows());
  if (b.size() == 0) return b;
  return Eigen::PartialPivLU<Matrix>(a).solve(b);
}

}  // namespace klrl
