// A small ridge model of one task, (x, a) → (x′ − x, r), by which a new task is recognised.
#pragma once

#include "klrl/kernels/kernel.hpp"
#include "klrl/lifelong/transitions.hpp"

namespace klrl {

class DynamicsModel {
 public:
  explicit DynamicsModel(const Transitions& sample);
  explicit DynamicsModel(const State& state);
  State state() const;

  // Outcomes (n × (d + 1)) for inputs (n × (d + actions)).
  Matrix predict(ConstMatrixRef inputs) const;

 private:
  Matrix standardised(ConstMatrixRef inputs) const;

  Vector mean_, inverse_deviation_;
  Matrix points_;
  Matrix coefficients_;  // a row for each point, then for each input, then for the constant
};

}  // namespace klrl
