#include "klrl/fitted_q/relevance.hpp"

#include <algorithm>
#include <cmath>

namespace klrl {
namespace {

constexpr Index kMostProbes = 200, kProbesOverAllColumns = 4000;
constexpr double kNudge = 0.3;  // of the way to another state's value
// Sensitivity grows with relevance, so following it fully would starve the weaker features.
constexpr double kSensitivityPower = 0.3;

}  // namespace

void update_relevance(Vector& relevance, const Dictionary& dictionary, ConstMatrixRef coefficients,
                      ConstMatrixRef inputs, const Indices& continuous, Random& random) {
  const Index columns = std::ssize(continuous);
  if (columns < 2) return;
  Matrix probes(std::min(kMostProbes, ceil_div(kProbesOverAllColumns, columns)), inputs.cols());
  for (auto probe : probes.rowwise()) probe = inputs.row(random.below(inputs.rows()));
  const Matrix before = dictionary.evaluate(probes, coefficients);

  Vector sensitivity(columns);
  for (Index c = 0; c < columns; ++c) {
    const Vector original = probes.col(continuous[c]);
    for (double& x : probes.col(continuous[c])) {
      x += kNudge * (inputs(random.below(inputs.rows()), continuous[c]) - x);
    }
    const Matrix change = dictionary.evaluate(probes, coefficients) - before;
    sensitivity[c] = std::pow(squared_norm(change.data(), change.size()), kSensitivityPower);
    probes.col(continuous[c]) = original;
    check_interrupt();
  }
  const double mean = sensitivity.mean();
  if (!(mean > 0)) return;
  for (Index c = 0; c < columns; ++c) {
    double& value = relevance[continuous[c]];
    value = std::sqrt((value * value + sensitivity[c] / mean) / 2);
  }
}

}  // namespace klrl
