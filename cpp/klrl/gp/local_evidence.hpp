// The leave-one-out likelihood of a nearest-neighbour GP, with the derivatives that tune it.
#pragma once

#include "klrl/support/interrupt.hpp"
#include "klrl/support/types.hpp"

namespace klrl {

struct LocalProblem {
  ConstMatrixRef x;  // n × d
  ConstVectorRef y;
  ConstVectorRef weights;  // row i has the noise variance noise/weights[i]
  // Each row of it names a row of x that is predicted, and then the rows that predict it.
  ConstMatrixRefOf<Index> groups;
  ConstMatrixRef metric;  // d × e: the kernel reads x·metric, with a length of 1
  double nu;              // the Matérn order: 0.5, 1.5, 2.5, or ∞ for the RBF
  double variance, noise;
  double floor;  // is added to each prediction's variance
};

// Σ (log v + error²/v)/2 over the groups, where v is the error's variance, and its derivatives.
struct LocalLoss {
  double value = 0, by_log_variance = 0, by_log_noise = 0;
  Matrix by_metric;
  Vector errors;
};

LocalLoss local_loss(const LocalProblem& problem, Interrupt interrupt);

}  // namespace klrl
