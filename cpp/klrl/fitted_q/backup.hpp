// The Bellman side of fitted-Q: from values on a replay to the next regression targets.
#pragma once

#include "klrl/fitted_q/replay.hpp"

namespace klrl {

// The distinct state-action pairs of a replay, grouped by state.
struct Visits {
  explicit Visits(const Replay& replay);

  Index size() const { return std::ssize(action); }

  Indices first;          // state i owns pairs first[i] … first[i + 1] − 1
  Indices action, count;  // of each pair
  Indices pair;           // of each transition
};

// All that a backup needs of a Q function.
struct ReplayValues {
  ReplayValues(const Replay& replay, const Visits& visits, double value);

  // Takes in Q(state, ·).
  void set(const Replay& replay, const Visits& visits, Index state, const double* q);

  Vector best;   // V = max Q over the legal actions, of each state
  Vector taken;  // Q of each pair
};

struct ValueRange {
  double low, high;
};

// The least and greatest discounted return in the replay. An episode that was cut short is taken
// to go on earning at its latest rate.
ValueRange observed_returns(const Replay& replay, double gamma);

// What no return can leave, given the rewards seen.
ValueRange possible_returns(const Replay& replay, double gamma);

// One target for each transition. With gap = V(s) − Q(s, a):
//   G = r + γ·(V(s′) + c′·(G′ − V(s′)))      or r at an ending
//   y = G − α·gap
// The trace c = λ/(1 + gap/mean gap) carries real returns back along nearly greedy actions, which
// keeps maxima over noisy values from feeding on themselves. The last term widens the gaps.
// V and the gaps are clipped to what `bounds` allow, so iterating cannot diverge.
Vector backup(const Replay& replay, const Visits& visits, const ReplayValues& values, double gamma,
              ValueRange bounds);

}  // namespace klrl
