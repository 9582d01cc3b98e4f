#include "klrl/policy/batch.hpp"

#include <algorithm>

#include "klrl/linalg/dense.hpp"
#include "klrl/linalg/vector_ops.hpp"
#include "klrl/parts/regression.hpp"
#include "klrl/support/require.hpp"

namespace klrl {

LstdRows::LstdRows(const Buffer& batch, ConstMatrixRef features, ConstVectorRef rewards,
                   double gamma, double lambda, double anchor) {
  require(features.rows() == batch.state_count() && rewards.size() == batch.size(),
          "the batch needs features for each state, and a reward for each transition");
  const Index n = batch.size(), width = features.cols() + 1;
  const Index rows =
      n + std::ranges::count(batch.transitions(), Ending::kTruncated, &Transition::ending);
  traces.resize(rows, width);
  differences.resize(rows, width);
  targets.resize(rows, 1);
  double reward_trace = 0;
  for (Index t = 0, extra = n; t < n; ++t) {
    const Transition& step = batch.transitions()[t];
    const double discount = step.ending == Ending::kTerminated ? 0 : gamma;
    const double decay = t > 0 && batch.continues(t - 1) ? gamma * lambda : 0;
    traces.row(t) << 1, features.row(step.state);
    if (decay > 0) axpy(decay, &traces(t - 1, 0), &traces(t, 0), width);
    differences.row(t) << 1 - discount,
        features.row(step.state) - discount * features.row(step.next);
    targets(t, 0) = rewards[t];
    reward_trace = decay * reward_trace + rewards[t];
    if (step.ending == Ending::kTruncated) {
      differences.row(extra) << 1, features.row(step.next);
      traces.row(extra) = anchor * differences.row(extra);
      targets(extra++, 0) = reward_trace / traces(t, 0) / (1 - gamma);
    }
  }
}

bool depends_on_state(const Buffer& batch, const Vector& low, const Vector& high) {
  const Index n = batch.size(), size = batch.actions().cols();
  require(n > 0 && low.size() == size && high.size() == size, "each action needs its bounds");
  Vector rewards(n);
  for (Index t = 0; const Transition& step : batch.transitions()) {
    if (step.ending == Ending::kTerminated) return true;
    rewards[t++] = step.reward;
  }
  if (rewards.minCoeff() == rewards.maxCoeff()) return false;
  if (n < 6 * size) return true;  // so few rows could be fitted by chance
  rewards.array() -= rewards.mean();

  // Regress the rewards on a, a² and |a|, each centred and of length 1.
  Matrix costs(3 * size, n);
  for (Index a = 0; a < size; ++a) {
    costs.row(3 * a) = batch.actions().col(a).cwiseMax(low[a]).cwiseMin(high[a]).transpose();
    costs.row(3 * a + 1) = costs.row(3 * a).cwiseAbs2();
    costs.row(3 * a + 2) = costs.row(3 * a).cwiseAbs();
  }
  for (auto cost : costs.rowwise()) {
    cost.array() -= cost.mean();
    cost.normalize();
  }
  costs.transposeInPlace();
  Regression regression;
  regression.add(costs);
  regression.factorize(1e-10);
  const Matrix fitted = product(costs, regression.fit(costs, as_column(rewards)));
  return !((fitted - as_column(rewards)).norm() <= 1e-3 * rewards.norm());
}

}  // namespace klrl
