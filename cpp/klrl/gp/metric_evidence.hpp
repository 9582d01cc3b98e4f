// The evidence of y = f(u) + linear·β + noise, with the derivatives that learn a metric.
//
// f is a GP under a Matérn 5/2 kernel of length 1, and β ~ N(0, I). The caller maps its inputs to u
// and scales the linear features, so derivatives by u and by those scales are all that it needs.
#pragma once

#include <optional>

#include "klrl/support/interrupt.hpp"
#include "klrl/support/types.hpp"

namespace klrl {

// The share of k(x, x) that is added to the diagonal of the inducing points' Gram matrix.
constexpr double kInducingJitter = 1e-8;

struct MetricProblem {
  ConstMatrixRef u;       // n × d
  ConstMatrixRef linear;  // n × q
  ConstVectorRef y;
  ConstVectorRef weights;  // row i has the noise variance noise/weights[i]
  double variance, noise;
};

// −log p(y) less a constant, and its derivatives.
struct MetricLoss {
  double value;
  double by_log_variance, by_log_noise;
  Vector by_log_linear;  // by the logarithm of each linear feature's prior variance (q)
  Matrix by_u;           // n × d
  Matrix by_points;      // m × d, and empty for the exact GP
};

// Of the exact GP, in O(n³). Both are empty if a matrix is not positive definite to rounding.
std::optional<MetricLoss> exact_metric_loss(const MetricProblem& problem, Interrupt interrupt);

// Of the sparse GP on inducing points (m × d), in O(nm²). `trace` weighs the variance that the
// points leave unexplained: 1 gives Titsias's variational bound, and 0 the DTC likelihood.
std::optional<MetricLoss> sparse_metric_loss(const MetricProblem& problem, ConstMatrixRef points,
                                             double trace, Interrupt interrupt);

}  // namespace klrl
