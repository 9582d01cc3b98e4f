// How the return along a roll-out depends on each step's action.
#pragma once

#include "klrl/dyna/roll_out.hpp"

namespace klrl {

// Q(s, a) = r + γ·(1 − ending)·(V(s′) + correction·(s′ − the roll-out's own s′)), for each row of
// the roll-out with another action. `corrections` is n × d.
Vector action_values(const Simulator& simulator, const RollOut& roll_out, ConstMatrixRef actions,
                     const KernelFunction& value, ConstMatrixRef corrections, double gamma,
                     const Bonus* bonus);

struct ValueGradients {
  Matrix by_action;    // n × a: ∂Q/∂a
  Matrix corrections;  // n × d: what the path's later steps add to ∇V(s′)
};

// A fitted V has inaccurate gradients, so this differentiates the λ-return instead, backwards
// through the model and the policy (stochastic value gradients; Heess et al., 2015). `decays` (n)
// is λ where a row's path continues, and else 0. Paths can be chaotic, so a correction is at most
// `limit` times as long as ∇V there plus ∇V's mean length.
ValueGradients value_gradients(const Simulator& simulator, const RollOut& roll_out,
                               const KernelFunction& policy, const KernelFunction& value,
                               ConstVectorRef decays, double gamma, double limit);

}  // namespace klrl
