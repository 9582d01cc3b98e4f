#include "klrl/dictionary/least_rank.hpp"

#include "klrl/kernels/gram.hpp"
#include "klrl/support/random.hpp"

namespace klrl {

double least_rank(const Kernel& kernel, ConstMatrixRef points) {
  constexpr Index kProbes = 128, kRowsAtOnce = 4096;
  const auto inverse_roots = [&](ConstMatrixRef x) {
    const Vector priors = gram_diagonal<double>(kernel, x);
    return Vector((priors.array() > 0).select(priors.array().rsqrt(), 0));
  };
  const Index n = points.rows();
  Random random;
  Matrix probes(kProbes, points.cols());
  for (auto probe : probes.rowwise()) probe = points.row(random.below(n));
  const Vector probe_scales = inverse_roots(probes);
  Eigen::ArrayXd overlaps = Eigen::ArrayXd::Zero(kProbes);
  for (Index first = 0; first < n; first += kRowsAtOnce) {
    const ConstMatrixRef rows = points.middleRows(first, std::min(kRowsAtOnce, n - first));
    const Vector scales = inverse_roots(rows);
    const Matrix values = gram(kernel, probes, rows, Interrupt::kPoll);
    overlaps +=
        (probe_scales.asDiagonal() * values * scales.asDiagonal()).rowwise().squaredNorm().array();
  }
  return n * (overlaps > 0).select(overlaps.inverse(), 0).mean() / 2;
}

}  // namespace klrl
