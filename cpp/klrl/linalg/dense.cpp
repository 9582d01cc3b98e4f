// The factorisations. Cholesky recurses on halves, so that nearly all the work is in products.
#include "klrl/linalg/dense.hpp"

#include <Eigen/LU>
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

}  // namespace

bool cholesky(MatrixRef a, Interrupt interrupt) {
  require(a.rows() == a.cols(), "only a square matrix has a Cholesky factor");
  const bool positive = factorize_upper(a, interrupt);
  for (Index i = 0; i < a.rows(); ++i) a.row(i).head(i).setZero();
  return positive;
}

void cholesky_solve(ConstMatrixRef u, MatrixRef b) {
  solve_upper_transposed(u, b);
  solve_upper(u, b);
}

Matrix solve_positive(Matrix a, Matrix b) {
  require(cholesky(a), "a system that should be positive definite is not");
  cholesky_solve(a, b);
  return b;
}

Matrix solve_general(ConstMatrixRef a, ConstMatrixRef b) {
  const Index m = b.rows();
  require(a.rows() == m && a.cols() == m, "a ", a.rows(), " × ", a.cols(),
          " system cannot solve for ", m, " unknowns");
  // Eigen's own copies are aligned, so the rounding does not depend on the arguments' addresses.
  const Eigen::MatrixXd solution =
      Eigen::PartialPivLU<Eigen::MatrixXd>(a).solve(Eigen::MatrixXd(b));
  return solution;
}

}  // namespace klrl
