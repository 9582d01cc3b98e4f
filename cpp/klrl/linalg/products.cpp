#include "klrl/linalg/dense.hpp"
#include "klrl/linalg/panel.hpp"
#include "klrl/linalg/vector_ops.hpp"
#include "klrl/support/require.hpp"
#include "klrl/support/thread_pool.hpp"

namespace klrl {
namespace panel {
namespace {

// to (count) += alpha · the first lanes of sums, rounded as a whole packet would be.
[[gnu::noinline]] void add_lanes(double* to, Index count, double alpha, simd::Packet<double> sums) {
  for (Index i = 0; i < kLanes; ++i) {
    if (i < count) to[i] += alpha * sums[i];
  }
}

// c (at most kRows × kWidth) += alpha · strip · panel.
template <int Packets>
[[gnu::always_inline]] inline void add_tile(Strided<double> c, double alpha,
                                            Strided<const double> strip, const double* panel,
                                            Index panel_step = kWidth) {
  const double* rows[kRows];
  for (Index r = 0; r < kRows; ++r) {
    rows[r] = strip.at(std::min(r, c.rows - 1), 0);
    __builtin_prefetch(c.at(std::min(r, c.rows - 1), c.cols - 1));
  }
  Sums<Packets> sums;
  simd::clear(sums);
  multiply<Packets>(rows, strip.col_step, panel, strip.cols, sums, panel_step);
  for (Index r = 0; r < kRows; ++r) {
    for (int p = 0; p < Packets && r < c.rows; ++p) {
      double* const to = c.data + r * c.row_step + p * kLanes;
      if (p + 1 < Packets || c.cols == Packets * kLanes) {
        simd::store(to, simd::load(to) + alpha * sums[r][p]);
      } else {
        add_lanes(to, c.cols - p * kLanes, alpha, sums[r][p]);
      }
    }
  }
}

// c += alpha · ab for b of at most kDepth × kBlockColumns. Row i needs only its columns from
// i + first_needed on.
void add_block(Strided<double> c, double alpha, Strided<const double> a, Strided<const double> b,
               Index first_needed) {
  const Index depth = b.rows;
  double* const panels = workspace(kDepth * (kBlockColumns + kRows));
  double* const packed_strip = panels + depth * round_up(c.cols, kWidth);
  const Index chunk = b.col_step == 1 ? kStreams : depth;
  for (Index k = 0; k < depth; k += chunk) {
    for (Index j = 0; j < c.cols; j += kWidth) {
      pack<kWidth>(b.block(k, j, std::min(chunk, depth - k), std::min(kWidth, c.cols - j)),
                   panels + j * depth + k * kWidth);
    }
  }
  for (Index i = 0; i < c.rows; i += kRows) {
    const Index rows = std::min(kRows, c.rows - i);
    Strided<const double> strip = a.block(i, 0, rows, depth);
    if (strip.col_step != 1 && c.cols > kWidth) {
      pack<kRows>(strip.transposed(), packed_strip);
      strip = {packed_strip, rows, depth, 1, kRows};
    }
    for (Index j = std::max<Index>(i + first_needed, 0) / kWidth * kWidth; j < c.cols;
         j += kWidth) {
      const Strided<double> tile = c.block(i, j, rows, std::min(kWidth, c.cols - j));
      with_packets(tile.cols, [&]<int Packets>() {
        add_tile<Packets>(tile, alpha, strip, panels + j * depth);
      });
    }
  }
}

void add_blocks(Strided<double> c, double alpha, Strided<const double> a, Strided<const double> b,
                bool upper_only, Interrupt interrupt) {
  const Index depth = b.rows, column_blocks = ceil_div(c.cols, kBlockColumns);
  if (c.rows == 0 || c.cols == 0 || depth == 0) return;
  const Index block_depth = ceil_div(depth, ceil_div(depth, kDepth));
  // A deep product with a small result is still cut for each thread; its rounding is the same.
  const Index shares =
      depth > 4 * kDepth ? std::min(num_threads() / column_blocks, c.rows / 32) : 1;
  const Index row_blocks = std::max(ceil_div(c.rows, kTaskRows), shares);
  const Index block_rows = round_up(ceil_div(c.rows, row_blocks), kRows);
  const auto add_task = [&](Index task) {
    const Index top = task / column_blocks * block_rows,
                left = task % column_blocks * kBlockColumns;
    const Index columns = std::min(kBlockColumns, c.cols - left);
    const Index rows = std::min(block_rows, (upper_only ? left + columns : c.rows) - top);
    for (Index k = 0; k < depth && rows > 0; k += block_depth) {
      const Index span = std::min(block_depth, depth - k);
      add_block(c.block(top, left, rows, columns), alpha, a.block(top, k, rows, span),
                b.block(k, left, span, columns), upper_only ? top - left : -rows);
      if (interrupt == Interrupt::kPoll) check_interrupt();
    }
  };
  parallel_for(ceil_div(c.rows, block_rows) * column_blocks, kWorkPerTerm * c.rows * c.cols * depth,
               add_task, interrupt);
}

// c += alpha · ab for few rows and whole panels, without packing b, whose rows are contiguous.
void add_few_rows(Strided<double> c, double alpha, Strided<const double> a,
                  Strided<const double> b) {
  constexpr Index kTaskColumns = 8 * kBlockColumns;
  parallel_for(
      ceil_div(c.cols, kTaskColumns), kWorkPerTerm * c.rows * c.cols * b.rows, [&](Index task) {
        const Index left = task * kTaskColumns, right = std::min(c.cols, left + kTaskColumns);
        for (Index k = 0; k < b.rows; k += kStreams) {
          const Index span = std::min(kStreams, b.rows - k);
          for (Index j = left; j < right; j += kWidth) {
            for (Index i = 0; i < c.rows; i += kRows) {
              const Index rows = std::min(kRows, c.rows - i);
              add_tile<kPackets>(c.block(i, j, rows, kWidth), alpha, a.block(i, k, rows, span),
                                 b.at(k, j), b.row_step);
            }
          }
        }
      });
}

// y += alpha · Ax or Aᵀx, for x and y of one row or column. Packing would cost more than this.
void add_vector_product(Strided<double> y, double alpha, ConstMatrixRef a, bool transposed,
                        Strided<const double> x) {
  double* const in = workspace(x.rows + y.rows);
  double* const out = in + x.rows;
  for (Index i = 0; i < x.rows; ++i) in[i] = *x.at(i, 0);
  if (transposed) {
    std::fill_n(out, y.rows, 0.0);
    add_combination(1, in, a, out);
  } else {
    dot_each_row(a, in, out);
  }
  for (Index i = 0; i < y.rows; ++i) *y.at(i, 0) += alpha * out[i];
}

auto factors(const ConstMatrixRef& a, const ConstMatrixRef& b, Product form, const MatrixRef& c) {
  const auto left = form == Product::kAtB ? strided(a).transposed() : strided(a);
  const auto right = form == Product::kABt ? strided(b).transposed() : strided(b);
  require(c.rows() == left.rows && c.cols() == right.cols && left.cols == right.rows,
          "the shapes of a matrix product do not match");
  return std::pair(left, right);
}

}  // namespace
}  // namespace panel

void add_product(MatrixRef c, double alpha, ConstMatrixRef a, ConstMatrixRef b, Product form,
                 Interrupt interrupt) {
  const auto [left, right] = panel::factors(a, b, form, c);
  const auto out = panel::strided(c);
  if (c.cols() == 1) {
    panel::add_vector_product(out, alpha, a, form == Product::kAtB, right);
  } else if (c.rows() == 1) {
    panel::add_vector_product(out.transposed(), alpha, b, form != Product::kABt, left.transposed());
  } else if (c.rows() <= panel::kFewRows && c.cols() >= panel::kBlockColumns &&
             right.col_step == 1) {
    const Index whole = c.cols() / panel::kWidth * panel::kWidth, edge = c.cols() - whole;
    panel::add_few_rows(out.block(0, 0, c.rows(), whole), alpha, left, right);
    panel::add_blocks(out.block(0, whole, c.rows(), edge), alpha, left,
                      right.block(0, whole, right.rows, edge), false, interrupt);
  } else {
    panel::add_blocks(out, alpha, left, right, false, interrupt);
  }
}

Matrix product(ConstMatrixRef a, ConstMatrixRef b, Product form) {
  Matrix c = Matrix::Zero(form == Product::kAtB ? a.cols() : a.rows(),
                          form == Product::kABt ? b.rows() : b.cols());
  add_product(c, 1, a, b, form);
  return c;
}

void add_upper_gram(MatrixRef c, double alpha, ConstMatrixRef a, Product form,
                    Interrupt interrupt) {
  const auto [left, right] = panel::factors(a, a, form, c);
  panel::add_blocks(panel::strided(c), alpha, left, right, true, interrupt);
}

void add_gram(MatrixRef c, double alpha, ConstMatrixRef a, Product form, Interrupt interrupt) {
  add_upper_gram(c, alpha, a, form, interrupt);
  mirror_upper(c);
}

void mirror_upper(MatrixRef c) {
  constexpr Index kBand = 16;  // columns written in one pass down the rows
  for (Index left = 0; left < c.rows(); left += kBand) {
    for (Index i = left + 1; i < c.rows(); ++i) {
      for (Index j = left; j < std::min(left + kBand, i); ++j) c(i, j) = c(j, i);
    }
  }
}

}  // namespace klrl
