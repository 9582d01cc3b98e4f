// Model predictive control, for batches. Its arithmetic is the C that exported controllers have.
#pragma once

#include <memory>

#include "klrl/control/narx.hpp"

namespace klrl {

#include "klrl/control/c/mpc.h"

// mpc.h says what each array holds. They are all flattened here.
struct MpcArrays {
  Integers times, setpoints;
  Vector error_weights, move_weights, bounds, max_moves, limits, margins, limit_weights;
};

// It never changes, so it can be shared and kept. A row of `states` is an observation, followed by
// what Narx::filter gave for it.
class Mpc {
 public:
  Mpc(std::shared_ptr<const Narx> model, int rounds, MpcArrays arrays);
  Mpc(const Mpc&) = delete;

  Index work_size() const { return klrl_plan_work(model_->c(), &c_); }
  Matrix actions(ConstMatrixRef states, ConstMatrixRef forecast) const;  // n × inputs, raw
  // The scaled rows that one state's plan goes through, from now to the horizon.
  Matrix path(ConstMatrixRef state, ConstMatrixRef forecast) const;

 private:
  Matrix plan(ConstMatrixRef states, ConstMatrixRef forecast, Vector& work) const;

  std::shared_ptr<const Narx> model_;
  MpcArrays arrays_;
  klrl_mpc c_;
};

}  // namespace klrl
