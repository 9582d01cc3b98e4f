// Batches of imagined paths. Each block of paths is a task for one thread.
#pragma once

#include <cstdint>

#include "klrl/dyna/simulator.hpp"

namespace klrl {

struct RollOutOptions {
  Index paths, length;
  Vector noise;           // σ of each continuous action; or one value, the chance of a random one
  double tolerance;       // a path rejoins the real steps once the model's errors add up to this
  double restart_chance;  // at each step
  std::uint64_t seed;
};

// Where each path stands.
struct Walkers {
  Matrix states;
  Indices anchors;
  Vector squared_errors;  // since it was last on a real state
};

// Step t of path p is row p·length + t.
struct RollOut {
  Index length;
  Matrix states, outputs, actions;  // `outputs` are the policy's, before noise and clipping
  Matrix legal;                     // no columns for continuous actions
  Indices anchors;
  Vector nearness;
  ImaginedSteps steps;
  // What the next row is, if either: the step from this row's next state; or the step from the real
  // next state of its anchor. Otherwise the path has started afresh.
  Vector continues, rejoins;
  Walkers ends;

  Index size() const { return states.rows(); }
};

// Paths go on from the ends of an `earlier` roll-out of as many. They start, and start afresh, from
// real steps drawn from `starts`.
RollOut roll_out(const Simulator& simulator, const KernelFunction& policy, const Indices& starts,
                 const RollOutOptions& options, const Bonus* bonus, const RollOut* earlier);

// The undiscounted return of `length` steps from each start, in the model alone and without noise.
// A step costs `edge_cost` more if it is held at the edge of the states that have been seen.
// If `relived`, each path meets the real steps' residuals in full, and is cut where they were. The
// real actions would then give the real return, so the two can be compared in pairs.
Vector imagined_returns(const Simulator& simulator, const KernelFunction& policy,
                        const Indices& starts, Index length, double edge_cost, bool relived);

}  // namespace klrl
