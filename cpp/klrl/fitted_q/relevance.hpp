// Which features a fitted function depends on, so that the next fit can look more closely at them.
#pragma once

#include "klrl/dictionary/dictionary.hpp"
#include "klrl/support/random.hpp"

namespace klrl {

// Moves `relevance` (d) towards how much k(x, D)·coefficients (m × 1) changes when one of the
// `continuous` columns of `inputs` is nudged. Its mean square over those columns stays 1.
void update_relevance(Vector& relevance, const Dictionary& dictionary, ConstMatrixRef coefficients,
                      ConstMatrixRef inputs, const Indices& continuous, Random& random);

}  // namespace klrl
