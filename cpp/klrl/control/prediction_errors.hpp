// The one-step errors of a model's filter along a record, and their derivatives by its parameters.
#pragma once

#include "klrl/control/narx.hpp"

namespace klrl {

// `rows` (n × row size) are scaled, and `ages` counts each one's steps since its episode began.
// Until a row is `warm_up` steps old, the filter takes the readings as they are, and its error is
// 0.
//
// Each output's parameters are its weights, constant, coefficients, gains and persistence, in that
// order. `free` lists those to differentiate by, as output × (parameters for each) + place.
// `weights` (n × outputs) is needed only then.
struct PredictionErrors {
  PredictionErrors(const Narx& model, ConstMatrixRef rows, const Integers& ages, int warm_up,
                   const Integers& free, ConstMatrixRef weights, bool keeps_states);

  Matrix errors;  // n × outputs
  Matrix states;  // n × state size, after each row's correction, if they are kept
  // With J the predictions' derivatives and W the weights, these are JᵀWJ and JᵀW·errors.
  Matrix gram;
  Vector gradient;
};

}  // namespace klrl
