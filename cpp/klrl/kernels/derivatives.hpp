// Derivatives of any kernel, sum or product, a strip at a time. No matrix is stored for them.
#pragma once

#include <functional>

#include "klrl/kernels/formula.hpp"
#include "klrl/kernels/gram.hpp"

namespace klrl {

// The derivatives of k(x, y) for one point x at a time. A thread needs its own.
class Differentiator {
 public:
  Differentiator(const Kernel& kernel, const PackedPoints<double>& y, By by);

  Index count() const { return slopes_.rows(); }

  // Calls visit(first, slopes) over y, where slopes(c, j) is derivative c of k(x, y[first + j]).
  template <class Visit>
  void each_strip(const double* x, Visit visit) {
    for (Index first = 0; first < y_.size(); first += kTileColumns) visit(first, strip(x, first));
  }

  // out (count) += Σⱼ weights[j]·∂k(x, yⱼ).
  void add_weighted(const double* x, const double* weights, double* out);

 private:
  ConstMatrixRef strip(const double* x, Index first);

  const Kernel& kernel_;
  const PackedPoints<double>& y_;
  By by_;
  Matrix slopes_;
};

// out (slopes' rows) += slopes · weights.
void add_slopes_times(ConstMatrixRef slopes, const double* weights, double* out);

// d/dx of k(x, y) · weights (m × p), as n × (p·d): a row holds each output's gradient in turn.
Matrix gram_product_gradient(const Kernel& kernel, ConstMatrixRef x, const PackedPoints<double>& y,
                             ConstMatrixRef weights, Interrupt interrupt = Interrupt::kDefer);

// (parameters) = Σᵢⱼ weights(i, j)·∂k(xᵢ, yⱼ)/∂log θ, for weights (n × m).
Vector gram_parameter_gradient(const Kernel& kernel, ConstMatrixRef x,
                               const PackedPoints<double>& y, ConstMatrixRef weights,
                               Interrupt interrupt = Interrupt::kDefer);

// ∂k(xᵢ, yⱼ)/∂log θ as n × (m·parameters), for a caller that does want every matrix.
Matrix gram_parameter_slopes(const Kernel& kernel, ConstMatrixRef x, const PackedPoints<double>& y,
                             Interrupt interrupt = Interrupt::kDefer);

// Calls body(differentiator, i) for each row of x, in parallel. `uses` is how many multiply-adds
// the body spends on each derivative.
void differentiate_rows(const Kernel& kernel, ConstMatrixRef x, const PackedPoints<double>& y,
                        By by, double uses, const std::function<void(Differentiator&, Index)>& body,
                        Interrupt interrupt);

}  // namespace klrl
