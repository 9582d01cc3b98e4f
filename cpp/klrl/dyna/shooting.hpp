// Plans by trying sequences of actions in the model (random shooting), with V at the horizon.
#pragma once

#include <cstdint>

#include "klrl/dyna/simulator.hpp"

namespace klrl {

struct ShootingOptions {
  Index sequences, horizon;
  Index knots;   // the noise is linear in time between this many independent draws
  Vector noise;  // the greatest σ of each action, or of its score if actions are discrete
  double span;   // the greatest σ over the least
  double gamma;
  std::uint64_t seed;
};

// The best sequence from each state: n × (horizon·a).
//
// Half the sequences add noise to the policy, in closed loop. The others add it to a `guess`
// (n × (steps·a)), and go on as the first half does where that runs out. One of each half has no
// noise. `legal` (n × a) limits the first discrete action, and may be empty.
Matrix shoot(const Simulator& simulator, const KernelFunction& policy, const KernelFunction& value,
             ConstMatrixRef states, ConstMatrixRef guess, ConstMatrixRef legal,
             const ShootingOptions& options, const Bonus* bonus);

}  // namespace klrl
