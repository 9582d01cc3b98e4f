#include "klrl/kernels/derivatives.hpp"

#include "klrl/linalg/vector_ops.hpp"
#include "klrl/support/memory.hpp"
#include "klrl/support/require.hpp"
#include "klrl/support/thread_pool.hpp"

namespace klrl {
namespace {

using StripValues = std::array<double, kTileColumns>;

constexpr StripValues kStripOfOnes = [] {
  StripValues ones;
  ones.fill(1);
  return ones;
}();

// Adds the kernel's share to the strip's slopes. `values` are its own, or null if not yet known.
void add_slopes(const Kernel& kernel, Strip strip, const double* values) {
  const Kernel::Node& node = kernel.node();
  StripValues parts[2], factors;
  if (node.formula) {
    if (!values) evaluate_tile(kernel, strip.tile(parts[0].data()));
    return node.formula->differentiate(node, strip, values ? values : parts[0].data());
  }
  const bool product = node.kind == Kernel::Kind::kProduct;
  for (int side = 0; side < 2 && product; ++side) {
    evaluate_tile(node.operands[side], strip.tile(parts[side].data()));
  }
  const double* const outer = strip.factors;
  for (int side = 0; side < 2; ++side) {
    if (product) {
      for (Index j = 0; j < strip.columns; ++j) factors[j] = outer[j] * parts[1 - side][j];
      strip.factors = factors.data();
    }
    const Kernel& operand = node.operands[side];
    add_slopes(operand, strip, product ? parts[side].data() : nullptr);
    if (strip.by == By::kParameters) strip.slopes += operand.parameter_count() * kTileColumns;
  }
}

}  // namespace

Differentiator::Differentiator(const Kernel& kernel, const PackedPoints<double>& y, By by)
    : kernel_(kernel),
      y_(y),
      by_(by),
      slopes_(by == By::kInputs ? y.dimension() : kernel.parameter_count(), kTileColumns) {}

ConstMatrixRef Differentiator::strip(const double* x, Index first) {
  const Index columns = std::min(kTileColumns, y_.size() - first), whole = padded(columns);
  slopes_.leftCols(whole).setZero();
  add_slopes(kernel_,
             {x, y_.panel(first), whole, y_.dimension(), by_, kStripOfOnes.data(), slopes_.data()},
             nullptr);
  return slopes_.leftCols(columns);
}

void Differentiator::add_weighted(const double* x, const double* weights, double* out) {
  each_strip(x, [&](Index first, ConstMatrixRef slopes) {
    add_slopes_times(slopes, weights + first, out);
  });
}

void add_slopes_times(ConstMatrixRef slopes, const double* weights, double* out) {
  constexpr Index kAtOnce = 16;
  for (Index top = 0; top < slopes.rows(); top += kAtOnce) {
    double sums[kAtOnce];
    const Index rows = std::min(kAtOnce, slopes.rows() - top);
    dot_each_row(slopes.middleRows(top, rows), weights, sums);
    for (Index r = 0; r < rows; ++r) out[top + r] += sums[r];
  }
}

void differentiate_rows(const Kernel& kernel, ConstMatrixRef x, const PackedPoints<double>& y,
                        By by, double uses, const std::function<void(Differentiator&, Index)>& body,
                        Interrupt interrupt) {
  require_matching_points(kernel, x.cols(), y.dimension());
  const Index n = x.rows();
  const double row_work = (2 * kProfileWork + x.cols() * (4 + uses)) * y.size();
  const auto run_task = [&](Index task) {
    Differentiator differentiator(kernel, y, by);
    for (Index i = task * kRowsPerTask; i < std::min(n, (task + 1) * kRowsPerTask); ++i) {
      if (interrupt == Interrupt::kPoll && row_work > kMinParallelWork) check_interrupt();
      body(differentiator, i);
    }
  };
  parallel_for(ceil_div(n, kRowsPerTask), row_work * n, run_task, interrupt);
}

Matrix gram_product_gradient(const Kernel& kernel, ConstMatrixRef x, const PackedPoints<double>& y,
                             ConstMatrixRef weights, Interrupt interrupt) {
  const Index d = x.cols(), outputs = weights.cols();
  require_weights(weights.rows(), y.size());
  require_memory(8.0 * x.rows() * outputs * d, "the gradient");
  const Matrix by_output = weights.transpose();
  Matrix out = Matrix::Zero(x.rows(), outputs * d);
  const auto add_row = [&](Differentiator& differentiator, Index i) {
    differentiator.each_strip(x.row(i).data(), [&](Index first, ConstMatrixRef slopes) {
      for (Index p = 0; p < outputs; ++p) {
        add_slopes_times(slopes, &by_output(p, first), &out(i, p * d));
      }
    });
  };
  differentiate_rows(kernel, x, y, By::kInputs, outputs, add_row, interrupt);
  return out;
}

Vector gram_parameter_gradient(const Kernel& kernel, ConstMatrixRef x,
                               const PackedPoints<double>& y, ConstMatrixRef weights,
                               Interrupt interrupt) {
  require(weights.rows() == x.rows() && weights.cols() == y.size(), "the weights must have shape (",
          x.rows(), ", ", y.size(), ")");
  Matrix by_row = Matrix::Zero(x.rows(), kernel.parameter_count());
  const auto add_row = [&](Differentiator& differentiator, Index i) {
    differentiator.add_weighted(x.row(i).data(), weights.row(i).data(), &by_row(i, 0));
  };
  differentiate_rows(kernel, x, y, By::kParameters, 1, add_row, interrupt);
  Vector total = Vector::Zero(by_row.cols());
  for (const auto row : by_row.rowwise()) total += row;
  return total;
}

Matrix gram_parameter_slopes(const Kernel& kernel, ConstMatrixRef x, const PackedPoints<double>& y,
                             Interrupt interrupt) {
  const Index count = kernel.parameter_count();
  require_memory(8.0 * x.rows() * y.size() * count, "the derivatives");
  Matrix out(x.rows(), y.size() * count);
  const auto copy_row = [&](Differentiator& differentiator, Index i) {
    differentiator.each_strip(x.row(i).data(), [&](Index first, ConstMatrixRef slopes) {
      Eigen::Map<Matrix>(&out(i, first * count), slopes.cols(), count) = slopes.transpose();
    });
  };
  differentiate_rows(kernel, x, y, By::kParameters, 1, copy_row, interrupt);
  return out;
}

}  // namespace klrl
