// How many points a dictionary will need at least, so that a hopeless request is refused at once.
#pragma once

#include "klrl/kernels/kernel.hpp"

namespace klrl {

// With ρ the kernel's correlations, the Gram matrix has a rank of at least Σᵢ 1/Σⱼρᵢⱼ². This is
// half of that sum's estimate from a few rows, in O(n) time. It is large if the points lie far
// apart.
double least_rank(const Kernel& kernel, ConstMatrixRef points);

}  // namespace klrl
