#include "klrl/parts/kernel_function.hpp"

#include "klrl/kernels/derivatives.hpp"
#include "klrl/kernels/pull_back.hpp"
#include "klrl/kernels/tile_products.hpp"
#include "klrl/linalg/dense.hpp"
#include "klrl/linalg/vector_ops.hpp"
#include "klrl/support/memory.hpp"
#include "klrl/support/require.hpp"

namespace klrl {

KernelFunction::KernelFunction(Kernel kernel, Scaler scaler, Matrix points,
                               ConstMatrixRef coefficients, Vector offset, Matrix slopes)
    : kernel_(std::move(kernel)),
      scaler_(std::move(scaler)),
      points_(std::move(points)),
      packed_(points_),
      coefficients_(coefficients),
      by_output_(weights_by_output<double>(coefficients)),
      offset_(std::move(offset)),
      slopes_(std::move(slopes)) {
  kernel_.require_dimension(dimension());
  require(scaler_.dimension() == dimension(), "the scaler and the points differ in width");
  require(outputs() > 0 && coefficients.rows() == size() && coefficients.cols() == outputs(),
          "a function needs a coefficient for each point and output");
  require(slopes_.size() == 0 || (slopes_.rows() == dimension() && slopes_.cols() == outputs()),
          "slopes need a row for each input and a column for each output");
  require(
      points_.allFinite() && by_output_.allFinite() && offset_.allFinite() && slopes_.allFinite(),
      "a function's coefficients are not finite; are the rewards too large?");
}

KernelFunction::KernelFunction(const State& state)
    : KernelFunction(Kernel(state.child("kernel")), Scaler(state.child("scaler")),
                     state.matrix("points"), state.matrix("coefficients"), state.vector("offset"),
                     state.has("slopes") ? state.matrix("slopes") : Matrix()) {}

State KernelFunction::state() const {
  State state;
  if (slopes_.size() > 0) state.set("slopes", slopes_);
  return state.set_child("kernel", kernel_.state())
      .set_child("scaler", scaler_.state())
      .set("points", points_)
      .set("coefficients", coefficients())
      .set("offset", offset_);
}

Matrix KernelFunction::values(ConstMatrixRef x) const {
  require_memory(8.0 * x.rows() * (outputs() + dimension()), "the function's values");
  Matrix out = gram_product_by_output<double>(kernel_, scaler_.apply(x), packed_, by_output_,
                                              Interrupt::kPoll);
  out.rowwise() += offset_.transpose();
  if (slopes_.size() > 0) {
    add_product(out, 1, Matrix(x.rowwise() - scaler_.centre().transpose()), slopes_);
  }
  return out;
}

Matrix KernelFunction::gradients(ConstMatrixRef x) const {
  const Index rows = x.rows() * outputs();
  require_memory(16.0 * rows * dimension(), "the function's gradients");
  const Matrix by_scaled =
      gram_product_gradient(kernel_, scaler_.apply(x), packed_, coefficients(), Interrupt::kPoll);
  Matrix by_x = scaler_.pull_back(Eigen::Map<const Matrix>(by_scaled.data(), rows, dimension()));
  if (slopes_.size() > 0) by_x += slopes_.transpose().replicate(x.rows(), 1);
  return Eigen::Map<const Matrix>(by_x.data(), x.rows(), outputs() * dimension());
}

Matrix KernelFunction::pull_back(ConstMatrixRef x, ConstMatrixRef cotangents) const {
  require_memory(24.0 * x.rows() * dimension(), "the function's gradients");
  Matrix by_x = scaler_.pull_back(
      gram_product_pull_back(kernel_, scaler_.apply(x), packed_, by_output_, cotangents));
  if (slopes_.size() > 0) add_product(by_x, 1, cotangents, slopes_, Product::kABt);
  return by_x;
}

Vector KernelFunction::new_scratch() const { return Vector(padded(size()) + dimension()); }

void KernelFunction::values(const double* x, Vector& scratch, double* out) const {
  double *const row = scratch.data(), *const scaled = row + padded(size());
  scaler_.apply(x, scaled);
  gram_row(kernel_, scaled, packed_, row);
  for (Index j = 0; j < outputs(); ++j) {
    out[j] = offset_[j] + dot(by_output_.row(j).data(), row, size());
  }
  for (Index k = 0; slopes_.size() > 0 && k < slopes_.rows(); ++k) {
    axpy(x[k] - scaler_.centre()[k], &slopes_(k, 0), out, outputs());
  }
}

}  // namespace klrl
