#include "klrl/linalg/dense.hpp"
#include "klrl/linalg/panel.hpp"
#include "klrl/linalg/scratch.hpp"
#include "klrl/support/require.hpp"
#include "klrl/support/thread_pool.hpp"

namespace klrl {
namespace panel {
namespace {

// A lower-triangular T, as strips of kRows rows that end at the diagonal, which is inverted.
class PackedTriangle {
 public:
  explicit PackedTriangle(Strided<const double> lower)
      : values_(1, strip_start(round_up(lower.rows, kRows))) {
    for (Index top = 0; top < lower.rows; top += kRows) {
      const Index rows = std::min(kRows, lower.rows - top);
      double* const strip = values_.data() + strip_start(top);
      pack<kRows>(lower.block(top, 0, rows, top).transposed(), strip);
      double* const corner = strip + top * kRows;
      std::fill_n(corner, kRows * kRows, 0.0);
      for (Index r = 0; r < rows; ++r) {
        for (Index k = 0; k < r; ++k) corner[k * kRows + r] = *lower.at(top + r, top + k);
        corner[r * kRows + r] = 1 / *lower.at(top + r, top + r);
      }
    }
  }

  // Solves with T's rows and columns [first, last), for a panel whose row 0 is row `first`, a
  // multiple of kRows. The panel's rows up to the next multiple are overwritten.
  void solve(Index first, Index last, double* panel, Index columns) const {
    with_packets(columns, [&]<int Packets>() {
      for (Index top = first; top < last; top += kRows) {
        solve_strip<Packets>(values_.data() + strip_start(top) + first * kRows, top - first, panel);
      }
    });
  }

 private:
  static Index strip_start(Index top) { return top * (top + kRows) / 2; }

  template <int Packets>
  static void solve_strip(const double* strip, Index depth, double* panel) {
    const double* rows[kRows];
    for (Index r = 0; r < kRows; ++r) rows[r] = strip + r;
    Sums<Packets> known = {};
    multiply<Packets>(rows, kRows, panel, depth, known);
    const double* const corner = strip + depth * kRows;
    for (Index r = 0; r < kRows; ++r) {
      for (int p = 0; p < Packets; ++p) {
        double* const unknown = panel + (depth + r) * kWidth + p * kLanes;
        const auto solved = (simd::load(unknown) - known[r][p]) * corner[r * kRows + r];
        simd::store(unknown, solved);
        for (Index s = r + 1; s < kRows; ++s) known[s][p] += corner[r * kRows + s] * solved;
      }
    }
  }

  ScratchMatrix values_;
};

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
      triangle.solve(0, m, panel, columns.cols);
      unpack(panel, columns);
    }
  });
}

// Whether there is anything to solve.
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
  forward.solve(start, m, panel, last - first);
  for (Index i = 0; i < height / 2; ++i) {
    std::swap_ranges(panel + i * kWidth, panel + (i + 1) * kWidth,
                     panel + (height - 1 - i) * kWidth);
  }
  backward.solve(0, height, panel, last - first);
  unpack(panel, inverse.block(first, start, last - first, height).transposed().upside_down());
}

}  // namespace
}  // namespace panel

void solve_upper(ConstMatrixRef u, MatrixRef b) {
  if (!panel::require_triangle_fits(u, b.rows(), b)) return;
  panel::solve_lower(panel::strided(u).reversed(), panel::strided(b).upside_down());
}

void solve_upper_transposed(ConstMatrixRef u, MatrixRef b) {
  if (!panel::require_triangle_fits(u, b.rows(), b)) return;
  panel::solve_lower(panel::strided(u).transposed(), panel::strided(b));
}

void solve_upper_right(ConstMatrixRef u, MatrixRef b) {
  if (!panel::require_triangle_fits(u, b.cols(), b)) return;
  panel::solve_lower(panel::strided(u).transposed(), panel::strided(b).transposed());
}

void upper_inverse_of_gram(ConstMatrixRef u, MatrixRef out, Interrupt interrupt) {
  const Index m = u.rows();
  if (!panel::require_triangle_fits(u, out.cols(), out)) return;
  const panel::PackedTriangle forward(panel::strided(u).transposed());
  const panel::PackedTriangle backward(panel::strided(u).reversed());
  const auto invert_panel = [&](Index task) {
    const Index first = task * panel::kWidth;
    panel::invert_rows(forward, backward, first, std::min(m, first + panel::kWidth),
                       panel::strided(out));
  };
  parallel_for(ceil_div(m, panel::kWidth), panel::kWorkPerTerm * m * m * m / 3, invert_panel,
               interrupt);
}

}  // namespace klrl
