// One Bellman backup over a buffer: from values to the next regression targets.
#pragma once

#include "klrl/parts/buffer.hpp"

namespace klrl {

// A target for each transition, from V of each state and Q of each transition. With
// gap = V(s) − Q(s, a):
//   G = r + γ·(V(s′) + c′·(G′ − V(s′)))      or r at an ending
//   y = G − α·gap
// The trace c = λ/(1 + gap/mean gap) carries real returns back along nearly greedy actions, which
// limits the overestimation from maxima over noisy values. The α term is advantage learning.
// V and the gaps are clipped to what [low, high] allows, so iterating cannot diverge.
Vector bellman_targets(const Buffer& buffer, ConstVectorRef rewards, ConstVectorRef values,
                       ConstVectorRef taken, double gamma, double lambda, double alpha, double low,
                       double high);

}  // namespace klrl
