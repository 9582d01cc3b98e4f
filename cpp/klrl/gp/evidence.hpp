// The marginal likelihood of an exact GP. With A = K + diag(noises) and α = A⁻¹y, each output has
// log p(y) = −(yᵀα + log det A + n·log 2π)/2.
#pragma once

#include <optional>

#include "klrl/kernels/gram.hpp"

namespace klrl {

struct Evidence {
  Vector data_fits;  // the data fit yᵀα of each output
  double log_determinant;

  // The rest is filled on request. The parameters are the logarithms of the kernel's, and then of a
  // factor on all the noises. Outputs are summed.
  Vector gradient;     // (αᵀ·∂A·α − tr(A⁻¹·∂A))/2
  Matrix information;  // (∂ᵢA·α)ᵀA⁻¹(∂ⱼA·α)/2, the mean of the observed and expected information
  Matrix errors;       // leave-one-out: y less its prediction from the other rows, n × outputs
  Vector variances;    // of those errors (n)
};

// For x (n × d), y (n × outputs) and noises (n). Empty if A is not positive definite to rounding.
std::optional<Evidence> evidence(const Kernel& kernel, ConstMatrixRef x, ConstMatrixRef y,
                                 ConstVectorRef noises, bool with_derivatives, Interrupt interrupt);

}  // namespace klrl
