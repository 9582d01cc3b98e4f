// The vector-Jacobian product of k(x, y)·weights, for reverse-mode differentiation.
#pragma once

#include "klrl/kernels/gram.hpp"

namespace klrl {

// Row i (of n × d) is d/dx of k(xᵢ, y)·weights·cotangentsᵢ, for cotangents (n × p) and
// weights_by_output(). For a smooth radial kernel this costs under two evaluations.
Matrix gram_product_pull_back(const Kernel& kernel, ConstMatrixRef x, const PackedPoints<double>& y,
                              const Matrix& by_output, ConstMatrixRef cotangents);

}  // namespace klrl
