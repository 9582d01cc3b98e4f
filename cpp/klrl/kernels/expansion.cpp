#include "klrl/kernels/expansion.hpp"

#include <algorithm>

#include "klrl/kernels/formula.hpp"
#include "klrl/kernels/preparation.hpp"
#include "klrl/kernels/tile_products.hpp"
#include "klrl/linalg/squares.hpp"
#include "klrl/support/memory.hpp"
#include "klrl/support/require.hpp"

namespace klrl {
namespace {

// The longer side is read in batches of this many values, which stay in cache. Against a few
// points they are smaller, since nearly all the time is then spent in moving them.
constexpr Index kBatchValues = 1 << 17, kThinBatchValues = 1 << 14;

// The most points that are packed at once.
constexpr Index kMaxPackedPoints = 4096;

// From this many outputs on, kernel values are stored for a matrix product, this many at least.
constexpr Index kMinStoredOutputs = 12, kStoredValues = 1 << 15;

// Points are prepared this many values at a time, so that each pass finds them in the nearest
// cache.
constexpr Index kPreparedValues = 1 << 12;

// One side of a Gram matrix, or a batch of it: as rows, as packed points, or both.
template <class T>
class Side {
 public:
  Side(bool as_rows, bool as_packed) : as_rows_(as_rows), as_packed_(as_packed) {}

  // Returns the quickest form that the points allow, up to `best`.
  Form reset(Strided<const T> points, const Preparation<T>& preparation, Form best) {
    points_ = points;
    is_plain_packed_ = false;
    if (best == Form::kPlain) return best;
    const Index columns = preparation.columns();
    const Index step = round_up(kPreparedValues / columns + 1, kPanelWidth<T>);
    if (as_rows_) rows_.resize(points.rows, columns);
    if (as_packed_) packed_.resize(columns, points.rows);
    for (Index first = 0; first < points.rows && best != Form::kPlain; first += step) {
      const Index count = std::min(step, points.rows - first);
      best = std::min(best, preparation.prepare(points.middle_rows(first, count), part_));
      if (as_rows_) part_.unpack(rows_.middleRows(first, count));
      if (as_packed_)
        std::copy_n(part_.panel(0), part_.padded_size() * columns, packed_.panel(first));
    }
    return best;
  }

  ConstMatrixRefOf<T> rows(Form form) {
    if (form != Form::kPlain) return rows_;
    const auto plain = by_rows(points_, plain_rows_);
    points_ = strided(plain);
    return plain;
  }

  const PackedPoints<T>& packed(Form form) {
    if (form != Form::kPlain) return packed_;
    if (!std::exchange(is_plain_packed_, true)) {
      plain_packed_.resize(points_.cols, points_.rows);
      plain_packed_.write_columns(0, points_);
    }
    return plain_packed_;
  }

 private:
  bool as_rows_, as_packed_, is_plain_packed_ = false;
  Strided<const T> points_{};
  PackedPoints<T> part_{0}, packed_{0}, plain_packed_{0};
  MatrixOf<T> rows_, plain_rows_;
};

// Calls body(kernel, rows of x, packed rows of y, top, left) over k(x, y), in the best form for
// each block. The shorter side is held whole. A `symmetric` matrix is one block.
template <class T, class Body>
void in_blocks(const Kernel& kernel, Input<T> x, Input<T> y, bool symmetric, Interrupt interrupt,
               Body body) {
  const bool holds_x = !symmetric && (y.rows > x.rows || y.rows > kMaxPackedPoints);
  const Input<T>&whole = holds_x ? x : y, &batched = holds_x ? y : x;
  const Preparation<T> preparation(kernel, whole.checked(), batched.rows);
  if (whole.rows == 0) return void(batched.checked());
  Side<T> held(holds_x || symmetric, !holds_x), batch(!holds_x, holds_x);
  const Form best = held.reset(whole, preparation, preparation.best());
  if (symmetric) return body(preparation.kernel(best), held.rows(best), held.packed(best), 0, 0);
  const bool thin = whole.rows < kRowsPerTask;
  Index step = thin ? round_up(kThinBatchValues / x.cols + 1, 2 * kRowsPerTask)
                    : round_up(kBatchValues / x.cols + 1, 4 * kRowsPerTask);
  if (holds_x) step = std::min(step, kMaxPackedPoints);
  for (Index first = 0; first < batched.rows; first += step) {
    if (interrupt == Interrupt::kPoll && first > 0) check_interrupt();
    const Index count = std::min(step, batched.rows - first);
    const Form form = batch.reset(batched.checked_rows(first, count), preparation, best);
    body(preparation.kernel(form), (holds_x ? held : batch).rows(form),
         (holds_x ? batch : held).packed(form), holds_x ? 0 : first, holds_x ? first : 0);
  }
}

// Whether y would leave so much of a panel empty that k(y, x) is quicker.
template <class T>
bool is_narrow(const Kernel& kernel, Input<T> x, Input<T> y) {
  return 4 * y.rows < 3 * kPanelWidth<T> && x.rows >= 4 * kPanelWidth<T> &&
         !kernel.holds(Kernel::Kind::kCustom);
}

// Calls use(values, top, left) over k(x, y), with blocks of it that stay in cache where they can.
template <class T, class Use>
void in_stored_blocks(const Kernel& kernel, Input<T> x, Input<T> y, Interrupt interrupt, Use use) {
  const bool swapped = is_narrow(kernel, x, y);
  MatrixOf<T> room;
  const auto store = [&](const Kernel& form, ConstMatrixRefOf<T> rows,
                         const PackedPoints<T>& packed, Index top, Index left) {
    const Index step = round_up(kStoredValues / packed.size() + 1, 4 * kRowsPerTask);
    for (Index i = 0; i < rows.rows(); i += step) {
      if (interrupt == Interrupt::kPoll && i > 0) check_interrupt();
      room.resize(std::min(step, rows.rows() - i), packed.size());
      gram<T>(form, rows.middleRows(i, room.rows()), packed, room, interrupt);
      swapped ? use(strided(room).transposed(), left, top + i) : use(strided(room), top + i, left);
    }
  };
  in_blocks<T>(kernel, swapped ? y : x, swapped ? x : y, false, interrupt, store);
}

// out += variance·x·yᵀ·weights, in the order with less work.
template <class T>
void add_linear_product(T variance, Input<T> x, Input<T> y, Input<T> weights, Strided<T> out,
                        Interrupt interrupt) {
  const double n = x.rows, m = y.rows, d = x.cols, outputs = weights.cols;
  const bool from_right = (n + m) * d * outputs < n * m * (d + outputs);
  MatrixOf<T> inner =
      from_right ? MatrixOf<T>::Zero(x.cols, weights.cols) : MatrixOf<T>::Zero(x.rows, y.rows);
  if (from_right) {
    add_strided_product<T>(strided(inner), 1, y.transposed(), weights, interrupt);
    add_strided_product<T>(out, variance, x, strided(inner), interrupt);
  } else {
    add_strided_product<T>(strided(inner), 1, x, y.transposed(), interrupt);
    add_strided_product<T>(out, variance, strided(inner), weights, interrupt);
  }
  x.check_through(out), y.check_through(out);
}

template <class T>
void add_gram_product(const Kernel& kernel, Input<T> x, Input<T> y, Input<T> weights,
                      MatrixOf<T>& out, Interrupt interrupt) {
  if (kernel.is_linear()) {
    return add_linear_product<T>(kernel.node().variance, x, y, weights, strided(out), interrupt);
  }
  if (kernel.has_linear_term()) {
    for (const Kernel& part : kernel.node().operands)
      add_gram_product(part, x, y, weights, out, interrupt);
    return;
  }
  if (weights.cols >= kMinStoredOutputs || is_narrow(kernel, x, y)) {
    const auto multiply = [&](Strided<const T> values, Index top, Index left) {
      add_strided_product<T>(strided(out.middleRows(top, values.rows)), 1, values,
                             weights.middle_rows(left, values.cols), interrupt);
    };
    return in_stored_blocks<T>(kernel, x, y, interrupt, multiply);
  }
  const auto multiply = [&](const Kernel& form, ConstMatrixRefOf<T> rows,
                            const PackedPoints<T>& packed, Index top, Index left) {
    MatrixOf<T> by_output = MatrixOf<T>::Zero(weights.cols, packed.padded_size());
    copy_matrix<T>(weights.middle_rows(left, packed.size()).transposed(),
                   strided(by_output.leftCols(packed.size())));
    out.middleRows(top, rows.rows()) +=
        gram_product_by_output<T>(form, rows, packed, by_output, interrupt);
  };
  in_blocks<T>(kernel, x, y, false, interrupt, multiply);
}

template <class T>
VectorOf<T> squared_norms(Strided<const T> x) {
  VectorOf<T> norms = VectorOf<T>::Zero(round_up(x.rows, simd::kLanes<T>));
  each_square(x, [&](Index top, Index left, const simd::SquareOf<T>& columns) {
    simd::Packet<T> sum{};
#pragma GCC unroll 16
    for (Index k = 0; k < simd::kLanes<T>; ++k) {
      if (left + k < x.cols) sum += columns[k] * columns[k];
    }
    simd::store(&norms[top], simd::load(&norms[top]) + sum);
  });
  return norms.head(x.rows);
}

// gram_diagonal(), a part of the kernel at a time.
template <class T>
Vector diagonal_by_parts(const Kernel& kernel, Strided<const T> x) {
  const Kernel::Node& node = kernel.node();
  if (!node.formula) {
    const Vector first = diagonal_by_parts(node.operands[0], x),
                 second = diagonal_by_parts(node.operands[1], x);
    if (node.kind == Kernel::Kind::kSum) return first + second;
    return first.cwiseProduct(second);
  }
  if (node.kind == Kernel::Kind::kStationary) return Vector::Constant(x.rows, node.variance);
  if (node.kind == Kernel::Kind::kCustom || !node.dims.empty()) {
    return gram_diagonal<double>(kernel, to_matrix(x).template cast<double>());
  }
  const Vector sums = squared_norms(x).template cast<double>();
  if (kernel.is_linear()) return node.variance * sums;
  Vector values(x.rows), slopes(x.rows);
  node.formula->from_sums(node, x.rows, sums.data(), values.data(), slopes.data(), nullptr);
  return values;
}

}  // namespace

template <class T>
void bulk_gram(const Kernel& kernel, Input<T> x, Input<T> y, MatrixRefOf<T> out,
               Interrupt interrupt) {
  require_matching_points(kernel, x.cols, y.cols);
  require(out.rows() == x.rows && out.cols() == y.rows, "out must have shape (", x.rows, ", ",
          y.rows, ")");
  const Index fewer = std::min(x.rows, y.rows);
  if (kernel.is_linear() && fewer <= kThinProduct && out.size() > fewer * kRowsPerTask &&
      x.cols >= simd::kLanes<T>) {
    out.setZero();
    add_strided_product<T>(strided(out), kernel.node().variance, x, y.transposed(), interrupt);
    return x.check_through(strided(out)), y.check_through(strided(out));
  }
  if (is_narrow(kernel, x, y)) {
    return in_stored_blocks<T>(kernel, x, y, interrupt,
                               [&](Strided<const T> values, Index top, Index) {
                                 copy_matrix<T>(values, strided(out.middleRows(top, values.rows)));
                               });
  }
  const bool symmetric =
      x.data == y.data && x.rows == y.rows && x.row_step == y.row_step && x.col_step == y.col_step;
  const auto fill = [&](const Kernel& form, ConstMatrixRefOf<T> rows, const PackedPoints<T>& packed,
                        Index top, Index left) {
    gram<T>(form, rows, packed, out.block(top, left, rows.rows(), packed.size()), interrupt,
            symmetric);
  };
  if (symmetric) y.name = x.name;  // since only y is read
  in_blocks<T>(kernel, x, y, symmetric, interrupt, fill);
}

template <class T>
VectorOf<T> bulk_gram_diagonal(const Kernel& kernel, Input<T> x) {
  kernel.require_dimension(x.cols);
  VectorOf<T> diagonal(x.rows);
  if (!kernel.holds(Kernel::Kind::kPolynomial) && !kernel.holds(Kernel::Kind::kCustom)) {
    x.checked();
    return diagonal.setConstant(kernel.self(x.data, x.cols));
  }
  const Index step = round_up(kThinBatchValues / x.cols + 1, 2 * kRowsPerTask);
  for (Index first = 0; first < x.rows; first += step) {
    const Index count = std::min(step, x.rows - first);
    diagonal.segment(first, count) =
        diagonal_by_parts(kernel, x.checked_rows(first, count)).template cast<T>();
  }
  return diagonal;
}

template <class T>
MatrixOf<T> bulk_gram_product(const Kernel& kernel, Input<T> x, Input<T> y, Input<T> weights,
                              Interrupt interrupt) {
  require_matching_points(kernel, x.cols, y.cols);
  require_weights(weights.rows, y.rows);
  require_memory(2.0 * sizeof(T) * x.rows * weights.cols, "the product");
  MatrixOf<T> out = MatrixOf<T>::Zero(x.rows, weights.cols);
  if (y.rows == 0) x.checked();
  add_gram_product(kernel, x, y, weights, out, interrupt);
  weights.check_through(strided(out));
  return out;
}

#define KLRL_INSTANTIATE_BULK(T)                                                            \
  template void bulk_gram<T>(const Kernel&, Input<T>, Input<T>, MatrixRefOf<T>, Interrupt); \
  template VectorOf<T> bulk_gram_diagonal<T>(const Kernel&, Input<T>);                      \
  template MatrixOf<T> bulk_gram_product<T>(const Kernel&, Input<T>, Input<T>, Input<T>, Interrupt);
KLRL_INSTANTIATE_BULK(float)
KLRL_INSTANTIATE_BULK(double)

}  // namespace klrl
