// Batches of imagined paths. Each block of paths is a task for one thread.
#pragma once

#include <cstdint>

#include "klrl/dyna/simulator.hpp"

namespace klrl {

struct RollOutOptions {
  Index paths, length;
  Vector noise;           // σ of each continuous action, or one ε for discrete actions
  double tolerance;       // a path rejoins the real steps once the model's errors add up to this
  double restart_chance;  // at each step
  std::uint64_t seed;
};

// The current state of each path.
struct PathStates {
  Matrix states;  // paths × d
  Indices anchors;
  Vector squared_errors;  // the model's, summed since the path was last on a real state
};

// Step t of path p is row p·length + t, of n. States are n × d, and actions n × a.
struct RollOut {
  Index length;
  Matrix states, outputs, actions;  // `outputs` are the policy's, before noise and clipping
  Matrix legal;                     // no columns for continuous actions
  Indices anchors;
  Vector nearness;
  ImaginedSteps steps;
  // `continues` is 1 if the next row starts from this row's next state, and `rejoins` if it starts
  // from the real next state of this row's anchor. With neither, the path restarts or ends here.
  Vector continues, rejoins;
  PathStates ends;

  Index size() const { return states.rows(); }
};

// States to start from, and the real step that each is the state of, or kNoAnchor.
struct Starts {
  Matrix states;
  Indices anchors;
};

// Paths go on from the ends of an `earlier` roll-out of as many. They start, and start afresh, from
// states drawn from `starts`.
RollOut roll_out(const Simulator& simulator, const KernelFunction& policy, const Starts& starts,
                 const RollOutOptions& options, const Bonus* bonus, const RollOut* earlier);

// The undiscounted return of `length` steps from each start, in the model alone and without noise.
// A step costs `edge_cost` more if it is held at the edge of the states that have been seen.
Vector imagined_returns(const Simulator& simulator, const KernelFunction& policy,
                        ConstMatrixRef starts, Index length, double edge_cost);

}  // namespace klrl
