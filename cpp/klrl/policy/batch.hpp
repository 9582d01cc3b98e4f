// The work on each transition of a batch that the actor-critic needs.
#pragma once

#include "klrl/parts/buffer.hpp"

namespace klrl {

// LSTD(λ) is the regression of the rewards on φ − γφ′, with the traces z ← γλz + φ as its
// instruments. Here φ = [1, ψ], for the `features` ψ of the batch's states.
//
// No transition starts from the state at a time limit, so its value can diverge, and the others
// bootstrap from it. A further row of weight `anchor` ties it to r̄/(1 − γ), for the last steps'
// mean reward r̄.
struct LstdRows {
  LstdRows(const Buffer& batch, ConstMatrixRef features, ConstVectorRef rewards, double gamma,
           double lambda, double anchor);

  Matrix traces, differences, targets;  // a row for each transition, then for each time limit
};

// Whether a batch's returns depend on the states: it holds a termination, or its rewards are
// more than a constant and a cost of the actions, which the environment clips to these bounds.
bool depends_on_state(const Buffer& batch, const Vector& low, const Vector& high);

}  // namespace klrl
