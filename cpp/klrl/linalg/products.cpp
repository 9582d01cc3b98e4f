#include "klrl/linalg/dense.hpp"
#include "klrl/linalg/panel.hpp"
#include "klrl/linalg/scratch.hpp"
#include "klrl/linalg/squares.hpp"
#include "klrl/linalg/vector_ops.hpp"
#include "klrl/support/require.hpp"
#include "klrl/support/thread_pool.hpp"

namespace klrl {
namespace panel {
namespace {

// Streaming a value from a large array takes about as long as this many multiply-adds.
constexpr double kWorkPerRead = 2;

// to (count) += alpha · the first lanes of sums, rounded as a whole packet would be.
template <class T>
[[gnu::noinline]] void add_lanes(T* to, Index count, T alpha, simd::Packet<T> sums) {
  for (Index i = 0; i < simd::kLanes<T>; ++i) {
    if (i < count) to[i] += alpha * sums[i];
  }
}

// c (at most kRows × kWidthOf<T>) += alpha · strip · panel.
template <int Packets, class T>
[[gnu::always_inline]] inline void add_tile(Strided<T> c, T alpha, Strided<const T> strip,
                                            const T* panel, Index panel_step = kWidthOf<T>) {
  const T* rows[kRows];
  for (Index r = 0; r < kRows; ++r) {
    rows[r] = strip.at(std::min(r, c.rows - 1), 0);
    __builtin_prefetch(c.at(std::min(r, c.rows - 1), c.cols - 1));
  }
  Sums<Packets, T> sums;
  simd::clear(sums);
  multiply<Packets>(rows, strip.col_step, panel, strip.cols, sums, panel_step);
  for (Index r = 0; r < kRows; ++r) {
    for (int p = 0; p < Packets && r < c.rows; ++p) {
      T* const to = c.data + r * c.row_step + p * simd::kLanes<T>;
      if (p + 1 < Packets || c.cols == Packets * simd::kLanes<T>) {
        simd::store(to, simd::load(to) + alpha * sums[r][p]);
      } else {
        add_lanes(to, c.cols - p * simd::kLanes<T>, alpha, sums[r][p]);
      }
    }
  }
}

// Fetches a panel's width of the kStreams rows from k on. They are too short for the hardware
// prefetcher.
template <class T>
[[gnu::always_inline]] inline void prefetch_rows(Strided<const T> b, Index k, Index j) {
  for (Index i = k; i < std::min(k + kStreams, b.rows); ++i) {
    for (Index line = 0; line < kWidthOf<T>; line += 64 / sizeof(T)) {
      __builtin_prefetch(b.at(i, j) + line, 0, 2);
    }
  }
}

// Packs b as panels, each after the last.
template <class T>
void pack_panels(Strided<const T> b, T* panels) {
  const Index depth = b.rows, chunk = b.col_step == 1 ? kStreams : depth;
  for (Index k = 0; k < depth; k += chunk) {
    for (Index j = 0; j < b.cols; j += kWidthOf<T>) {
      prefetch_rows(b, k + chunk, j);
      pack<kWidthOf<T>>(
          b.block(k, j, std::min(chunk, depth - k), std::min(kWidthOf<T>, b.cols - j)),
          panels + j * depth + k * kWidthOf<T>);
    }
  }
}

// c (at most kRows rows) += alpha · strip · panels, from the panel that holds column `first`.
template <class T>
void add_strip(Strided<T> c, T alpha, Strided<const T> strip, const T* panels, Index first) {
  for (Index j = first - first % kWidthOf<T>; j < c.cols; j += kWidthOf<T>) {
    const Strided<T> tile = c.block(0, j, c.rows, std::min(kWidthOf<T>, c.cols - j));
    with_packets<T>(tile.cols, [&]<int Packets>() {
      add_tile<Packets>(tile, alpha, strip, panels + j * strip.cols);
    });
  }
}

// The depth of each of the fewest equal blocks that are at most kDepth deep.
Index depth_of_blocks(Index depth) { return ceil_div(depth, ceil_div(depth, kDepth)); }

// c += alpha · ab for b of at most kDepth × kBlockColumns. Row i needs only its columns from
// i + first_needed on.
template <class T>
void add_block(Strided<T> c, T alpha, Strided<const T> a, Strided<const T> b, Index first_needed) {
  const Index depth = b.rows;
  T* const panels = workspace<T>(kDepth * (kBlockColumns + kRows));
  T* const packed_strip = panels + depth * round_up(c.cols, kWidthOf<T>);
  pack_panels(b, panels);
  for (Index i = 0; i < c.rows; i += kRows) {
    const Index rows = std::min(kRows, c.rows - i);
    Strided<const T> strip = a.block(i, 0, rows, depth);
    if (strip.col_step != 1 && c.cols > kWidthOf<T>) {
      pack<kRows>(strip.transposed(), packed_strip);
      strip = {packed_strip, rows, depth, 1, kRows};
    }
    add_strip(c.block(i, 0, rows, c.cols), alpha, strip, panels,
              std::max<Index>(i + first_needed, 0));
  }
}

template <class T>
void add_blocks(Strided<T> c, T alpha, Strided<const T> a, Strided<const T> b, bool upper_only,
                Interrupt interrupt) {
  const Index depth = b.rows, column_blocks = ceil_div(c.cols, kBlockColumns);
  if (c.rows == 0 || c.cols == 0 || depth == 0) return;
  const Index block_depth = depth_of_blocks(depth);
  // A deep product with a small result is still cut for each thread; its rounding is the same.
  const Index shares =
      depth > 4 * kDepth ? std::min(num_threads() / column_blocks, c.rows / 32) : 1;
  const Index row_blocks = std::max(ceil_div(c.rows, kTaskRows), shares);
  const Index block_rows = round_up(ceil_div(c.rows, row_blocks), kRows);
  const auto add_task = [&](Index task) {
    // A triangle's longest columns go first, so that threads finish together.
    const Index top = task / column_blocks * block_rows;
    const Index left = (column_blocks - 1 - task % column_blocks) * kBlockColumns;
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

// With registers of two values, a strip would lie across two panels.
constexpr bool kPanelsHoldStrips = kWidth % kRows == 0;

// c's upper triangle += alpha · aᵀa. The rows of a are packed once, a slab at a time, and the
// panels serve as the strips too.
void add_packed_gram(Strided<double> c, double alpha, Strided<const double> a,
                     Interrupt interrupt) {
  constexpr Index kSlabValues = 1 << 19, kTaskColumns = kBlockColumns / 2;
  const Index m = a.cols, block_depth = depth_of_blocks(a.rows), tasks = ceil_div(m, kTaskColumns);
  const Index block_values = block_depth * round_up(m, kWidth);
  ScratchMatrix slab(
      std::clamp<Index>(kSlabValues / block_values, 1, ceil_div(a.rows, block_depth)),
      block_values);
  for (Index first = 0, rows; first < a.rows; first += rows) {
    rows = std::min(slab.rows() * block_depth, a.rows - first);
    const Index blocks = ceil_div(rows, block_depth);
    const auto depth_of = [&](Index b) { return std::min(block_depth, rows - b * block_depth); };
    parallel_for(blocks, kWorkPerMove * rows * m, [&](Index b) {
      pack_panels(a.block(first + b * block_depth, 0, depth_of(b), m), &slab(b, 0));
    });
    const auto add_columns = [&](Index task) {
      const Index left = (tasks - 1 - task) * kTaskColumns;
      const Index right = std::min(m, left + kTaskColumns);
      for (Index b = 0; b < blocks; ++b) {
        const Index depth = depth_of(b);
        for (Index i = 0; i < right; i += kRows) {
          const Index height = std::min(kRows, right - i), lane = i % kWidth;
          add_strip<double>(c.block(i, left, height, right - left), alpha,
                            {&slab(b, (i - lane) * depth + lane), height, depth, 1, kWidth},
                            &slab(b, left * depth), std::max<Index>(i - left, 0));
        }
      }
    };
    parallel_for(tasks, kWorkPerTerm * m * m * rows / 2, add_columns, interrupt);
  }
}

// The width of a task that reads its own columns of every row: each thread's share, up to what
// stays in L1. No sum is cut, so the rounding is the same for any width.
Index columns_per_stream(Index columns) {
  return std::clamp(round_up(ceil_div(columns, num_threads()), kWidth), kBlockColumns,
                    8 * kBlockColumns);
}

// c += alpha · ab for few rows and whole panels, without packing b, whose rows are contiguous.
void add_few_rows(Strided<double> c, double alpha, Strided<const double> a,
                  Strided<const double> b) {
  const Index width = columns_per_stream(c.cols);
  parallel_for(ceil_div(c.cols, width), (kWorkPerRead + kWorkPerTerm * c.rows) * c.cols * b.rows,
               [&](Index task) {
                 const Index left = task * width, right = std::min(c.cols, left + width);
                 for (Index k = 0; k < b.rows; k += kStreams) {
                   const Index span = std::min(kStreams, b.rows - k);
                   for (Index j = left; j < right; j += kWidth) {
                     prefetch_rows(b, k + kStreams, j);
                     for (Index i = 0; i < c.rows; i += kRows) {
                       const Index rows = std::min(kRows, c.rows - i);
                       add_tile<kPackets>(c.block(i, j, rows, kWidth), alpha,
                                          a.block(i, k, rows, span), b.at(k, j), b.row_step);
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
  const Index span = transposed ? columns_per_stream(y.rows) : kTaskRows / 4;
  parallel_for(ceil_div(y.rows, span), kWorkPerRead * a.size(), [&](Index task) {
    const Index first = task * span, count = std::min(span, y.rows - first);
    if (!transposed) return dot_each_row(a.middleRows(first, count), in, out + first);
    std::fill_n(out + first, count, 0.0);
    add_combination(1, in, a.middleCols(first, count), out + first);
  });
  for (Index i = 0; i < y.rows; ++i) *y.at(i, 0) += alpha * out[i];
}

// c += alpha · ab for a of few rows. It reads b once, in place. Each square's terms are added up
// before they join the others, so the order of the squares' rows does not matter.
template <class T>
void add_thin_product(Strided<T> c, T alpha, Strided<const T> a, Strided<const T> b) {
  constexpr Index kSide = simd::kLanes<T>, kSpan = 2048;
  const Index rows = c.rows, depth = b.rows, padded_depth = round_up(depth, kSide);
  MatrixOf<T> left(rows, padded_depth);
  left.rightCols(kSide).setZero();
  copy_matrix<T>(a, strided(left.leftCols(depth)));
  parallel_for(ceil_div(c.cols, kSpan), kWorkPerRead * b.size(), [&](Index task) {
    const Index first = task * kSpan, count = std::min(kSpan, c.cols - first);
    const Index stride = round_up(count, kSide);
    T* const sums = workspace<T>(rows * stride);
    std::fill_n(sums, rows * stride, T{0});
    // A count of rows that is known to be 1 lets the loop keep its values in registers.
    const auto add_rows = [=, factors = left.data()](auto height) {
      each_square(b.block(0, first, depth, count).transposed(),
                  [=](Index j, Index k, simd::SquareOf<T>& square) __attribute__((always_inline)) {
                    if (k + kSide > depth) [[unlikely]] {
#pragma GCC unroll 16
                      for (Index t = 0; t < kSide; ++t)
                        square[t] = k + t < depth ? square[t] : simd::Packet<T>{};
                    }
                    for (Index r = 0; r < height; ++r) {
                      const T* const row = factors + r * padded_depth + k;
                      simd::Packet<T> halves[2] = {};
#pragma GCC unroll 16
                      for (Index t = 0; t < kSide; ++t) halves[t % 2] += row[t] * square[t];
                      T* const to = sums + r * stride + j;
                      simd::store(to, simd::load(to) + (halves[0] + halves[1]));
                    }
                  });
    };
    rows == 1 ? add_rows(std::integral_constant<Index, 1>()) : add_rows(rows);
    for (Index r = 0; r < rows; ++r) {
      for (Index j = 0; j < count; ++j) *c.at(r, first + j) += alpha * sums[r * stride + j];
    }
  });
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
  } else if (form == Product::kAtB && c.cols() <= panel::kRows &&
             c.rows() >= panel::kBlockColumns) {
    c += alpha * product(b, a, form).transpose();  // which reads A along its rows
  } else {
    panel::add_blocks(out, alpha, left, right, false, interrupt);
  }
}

template <class T>
void add_strided_product(Strided<T> c, T alpha, Strided<const T> a, Strided<const T> b,
                         Interrupt interrupt) {
  if (c.size() == 0 || a.cols == 0) return;
  if (std::min(c.rows, c.cols) > (a.cols < simd::kLanes<T> ? 1 : kThinProduct)) {
    panel::add_blocks(c, alpha, a, b, false, interrupt);
  } else if (c.rows <= c.cols) {
    panel::add_thin_product(c, alpha, a, b);
  } else {
    panel::add_thin_product(c.transposed(), alpha, b.transposed(), a.transposed());
  }
}

template void add_strided_product(Strided<float>, float, Strided<const float>, Strided<const float>,
                                  Interrupt);
template void add_strided_product(Strided<double>, double, Strided<const double>,
                                  Strided<const double>, Interrupt);

Matrix product(ConstMatrixRef a, ConstMatrixRef b, Product form) {
  Matrix c = Matrix::Zero(form == Product::kAtB ? a.cols() : a.rows(),
                          form == Product::kABt ? b.rows() : b.cols());
  add_product(c, 1, a, b, form);
  return c;
}

void add_upper_gram(MatrixRef c, double alpha, ConstMatrixRef a, Product form,
                    Interrupt interrupt) {
  const auto [left, right] = panel::factors(a, a, form, c);
  if (panel::kPanelsHoldStrips && form == Product::kAtB && a.rows() > 2 * panel::kDepth &&
      a.cols() > panel::kBlockColumns) {
    return panel::add_packed_gram(panel::strided(c), alpha, right, interrupt);
  }
  panel::add_blocks(panel::strided(c), alpha, left, right, true, interrupt);
}

void add_upper_product(MatrixRef c, ConstMatrixRef a, ConstMatrixRef b, Interrupt interrupt) {
  const auto [left, right] = panel::factors(a, b, Product::kABt, c);
  panel::add_blocks(panel::strided(c), 1.0, left, right, true, interrupt);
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
