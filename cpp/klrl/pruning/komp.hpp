// Destructive kernel orthogonal matching pursuit. Given f = Σ k(xᵢ, ·)·Wᵢ, it drops the point whose
// loss adds the least error after projecting f on the rest, again and again.
#pragma once

#include <limits>

#include "klrl/kernels/kernel.hpp"
#include "klrl/support/interrupt.hpp"

namespace klrl {

struct Pruned {
  Indices indices;  // the points kept, ascending
  Matrix weights;   // kept × p
  double error;     // the RKHS distance to f over all outputs, rounded up by what is uncertain
};

constexpr Index kNoSizeLimit = std::numeric_limits<Index>::max();

// Prunes points (n × d) with weights (n × p) while the error stays within `tol`, and further if
// more than `max_size` are left.
Pruned komp(const Kernel& kernel, ConstMatrixRef points, ConstMatrixRef weights, double tol,
            Index max_size = kNoSizeLimit, Interrupt interrupt = Interrupt::kDefer);

}  // namespace klrl
