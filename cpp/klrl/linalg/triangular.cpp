#include "klrl/linalg/dense.hpp"
#include "klrl/linalg/packed_triangle.hpp"
#include "klrl/linalg/vector_ops.hpp"
#include "klrl/support/require.hpp"
#include "klrl/support/thread_pool.hpp"

namespace klrl {
namespace panel {
namespace {

// Solves with T's rows and columns [first, last), for a panel whose row 0 is row `first`, a
// multiple of kRows. The panel's rows up to the next multiple are overwritten.
void solve_panel(const PackedTriangle& triangle, Index first, Index last, double* panel,
                 Index columns) {
  with_packets(columns, [&]<int Packets>() {
    for (Index top = first; top < last; top += kRows) {
      double* const unknowns = panel + (top - first) * kWidth;
      Sums<Packets> known;
      simd::clear(known);
      triangle.add_known(top, first, top - first, panel, known);
      triangle.substitute(top, kRows, unknowns, kWidth, known, unknowns);
    }
  });
}

void unpack(const double* __restrict panel, Strided<double> to) {
  for (Index i = 0; i < to.rows; ++i, panel += kWidth) {
    if (to.cols < kWidth) {
      for (Index j = 0; j < to.cols; ++j) *to.at(i, j) = panel[j];
    } else if (to.col_step == 1) {
      std::memcpy(to.at(i, 0), panel, kWidth * sizeof(double));
    } else {
      for (Index j = 0; j < kWidth; ++j) *to.at(i, j) = panel[j];
    }
  }
}

// B ← T⁻¹B, a panel of B's columns at a time.
void solve_lower(Strided<const double> lower, Strided<double> b) {
  const PackedTriangle triangle(lower);
  const Index m = b.rows;
  constexpr Index kTaskColumns = 4 * kWidth;  // so that threads seldom share a cache line
  parallel_for(ceil_div(b.cols, kTaskColumns), kWorkPerTerm * m * m * b.cols / 2, [&](Index task) {
    double* const panel = workspace((m + kRows) * kWidth);
    std::fill_n(panel + m * kWidth, kRows * kWidth, 0.0);
    for (Index j = task * kTaskColumns; j < std::min(b.cols, (task + 1) * kTaskColumns);
         j += kWidth) {
      const Strided<double> columns = b.block(0, j, m, std::min(kWidth, b.cols - j));
      pack<kWidth>(columns, panel);
      solve_panel(triangle, 0, m, panel, columns.cols);
      unpack(panel, columns);
    }
  });
}

// One column cannot repay packing U, so these two read its rows in place.
void solve_column(const ConstMatrixRef& u, MatrixRef& b) {
  Vector x = b.col(0);
  for (Index i = x.size() - 1; i >= 0; --i) {
    const double* const row = u.row(i).data() + i;
    x[i] = (x[i] - dot(row + 1, x.data() + i + 1, x.size() - i - 1)) / row[0];
  }
  b.col(0) = x;
}

void solve_column_transposed(const ConstMatrixRef& u, MatrixRef& b) {
  Vector x = b.col(0);
  for (Index i = 0; i < x.size(); ++i) {
    const double* const row = u.row(i).data() + i;
    x[i] /= row[0];
    axpy(-x[i], row + 1, x.data() + i + 1, x.size() - i - 1);
  }
  b.col(0) = x;
}

// Throws unless U is unknowns × unknowns. Returns whether there is anything to solve.
bool require_triangle_fits(const ConstMatrixRef& u, Index unknowns, const MatrixRef& b) {
  require(u.rows() == unknowns && u.cols() == unknowns, "a ", u.rows(), " × ", u.cols(),
          " factor cannot solve for ", unknowns, " unknowns");
  return b.size() > 0;
}

// Rows [first, last) of (UᵀU)⁻¹ from the diagonal on need only U's trailing triangle, and both
// solves run on one panel while it is in cache.
void invert_rows(const PackedTriangle& forward, const PackedTriangle& backward, Index first,
                 Index last, Strided<double> inverse) {
  const Index m = inverse.rows, start = first / kRows * kRows, height = m - start;
  double* const panel = workspace((height + kRows) * kWidth);
  std::fill_n(panel, (height + kRows) * kWidth, 0.0);
  for (Index i = first; i < last; ++i) panel[(i - start) * kWidth + i - first] = 1;
  solve_panel(forward, start, m, panel, last - first);
  for (Index i = 0; i < height / 2; ++i) {
    std::swap_ranges(panel + i * kWidth, panel + (i + 1) * kWidth,
                     panel + (height - 1 - i) * kWidth);
  }
  solve_panel(backward, 0, height, panel, last - first);
  unpack(panel, inverse.block(first, start, last - first, height).transposed().upside_down());
}

}  // namespace
}  // namespace panel

void solve_upper(ConstMatrixRef u, MatrixRef b) {
  if (!panel::require_triangle_fits(u, b.rows(), b)) return;
  if (b.cols() == 1) return panel::solve_column(u, b);
  panel::solve_lower(panel::strided(u).reversed(), panel::strided(b).upside_down());
}

void solve_upper_transposed(ConstMatrixRef u, MatrixRef b) {
  if (!panel::require_triangle_fits(u, b.rows(), b)) return;
  if (b.cols() == 1) return panel::solve_column_transposed(u, b);
  panel::solve_lower(panel::strided(u).transposed(), panel::strided(b));
}

void solve_upper_right(ConstMatrixRef u, MatrixRef b) {
  if (!panel::require_triangle_fits(u, b.cols(), b)) return;
  panel::solve_lower(panel::strided(u).transposed(), panel::strided(b).transposed());
}

void upper_inverse_of_gram(ConstMatrixRef u, MatrixRef out, Interrupt interrupt) {
  const Index m = u.rows();
  if (!panel::require_triangle_fits(u, out.cols(), out)) return;
  const panel::PackedTriangle forward(panel::strided(u).transposed(), interrupt);
  const panel::PackedTriangle backward(panel::strided(u).reversed(), interrupt);
  const auto invert_panel = [&](Index task) {
    const Index first = task * panel::kWidth;
    panel::invert_rows(forward, backward, first, std::min(m, first + panel::kWidth),
                       panel::strided(out));
  };
  parallel_for(ceil_div(m, panel::kWidth), panel::kWorkPerTerm * m * m * m / 3, invert_panel,
               interrupt);
}

}  // namespace klrl
