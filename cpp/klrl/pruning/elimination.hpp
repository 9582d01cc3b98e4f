// KOMP's greedy loop. With Q = K⁻¹, dropping point j adds |Wⱼ|²/Qⱼⱼ to the squared error, and Q and
// W take a rank-one update.
#pragma once

#include "klrl/support/interrupt.hpp"
#include "klrl/support/types.hpp"

namespace klrl {

struct Removals {
  Indices points;                  // in the order dropped
  std::vector<double> costs{0.0};  // the squared error after 0, 1, … of them
};

// For K = UᵀU (m × m) with diagonal `priors`, and weights (m × p), drops points while the squared
// error is within `budget` or fewer than `at_least` have gone.
Removals eliminate_points(ConstMatrixRef upper, ConstVectorRef priors, ConstMatrixRef weights,
                          double budget, Index at_least, Interrupt interrupt);

}  // namespace klrl
