// A plant's identified model, for batches. Its arithmetic is the C that exported controllers have.
#pragma once

#include <math.h>

#include "klrl/support/types.hpp"

namespace klrl {

#include "klrl/control/c/least_squares.h"
// The rest need those before them.
#include "klrl/control/c/narx.h"

using Integers = VectorOf<int>;

// narx.h says what each array holds. They are all flattened here.
struct NarxArrays {
  Integers columns, cells;
  Vector centre, unit, seen, constants, weights, metrics, locations, coefficients, trends, gains,
      persistence, noise;
};

// It never changes, so it can be shared and kept.
class Narx {
 public:
  Narx(int inputs, int gp_inputs, NarxArrays arrays);
  Narx(const Narx&) = delete;

  const klrl_narx* c() const { return &c_; }
  Index state_size() const { return klrl_state_size(&c_); }
  void require_observations(ConstMatrixRef observations) const;

  // One step of the filter for each row. A row of `states` begins with how much is known: nothing
  // (0), the inputs in its newest row (1), or the whole state (2). The result begins with 1 if the
  // inputs are a guess, and 0 if not.
  Matrix filter(ConstMatrixRef observations, Matrix states) const;

  // The same along successive steps. An episode starts wherever `follows` is 0.
  Matrix filter_along(ConstMatrixRef observations, ConstMatrixRef actions,
                      const Integers& follows) const;

  // Free runs from states without their flag, in scaled values. Row i of `drivers` has the inputs
  // and measured disturbances of each step of run i, and row i of the result has its outputs.
  Matrix run(ConstMatrixRef states, ConstMatrixRef drivers) const;

 private:
  void filter_one(const double* observation, double* state, Vector& work) const;

  NarxArrays arrays_;
  klrl_narx c_;
};

}  // namespace klrl
