// The gradients of derivatives.hpp for many points, in any layout. They are matrix products of
// embedded points, a block at a time. A block that is out of reach goes to derivatives.hpp.
#pragma once

#include "klrl/kernels/gram.hpp"

namespace klrl {

// d/dx of k(x, y) · weights (m × p), as n × (p·d): a row holds each output's gradient in turn.
Matrix bulk_gradient(const Kernel& kernel, Input<double> x, Input<double> y, Input<double> weights,
                     Interrupt interrupt = Interrupt::kDefer);

// (parameters) = Σᵢⱼ weights(i, j)·∂k(xᵢ, yⱼ)/∂log θ, for weights (n × m).
Vector bulk_parameter_gradient(const Kernel& kernel, Input<double> x, Input<double> y,
                               Input<double> weights, Interrupt interrupt = Interrupt::kDefer);

}  // namespace klrl
