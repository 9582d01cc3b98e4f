#include "klrl/fitted_q/backup.hpp"

#include <algorithm>

#include "klrl/support/require.hpp"

namespace klrl {

Vector bellman_targets(const Buffer& buffer, ConstVectorRef rewards, ConstVectorRef values,
                       ConstVectorRef taken, double gamma, double lambda, double alpha, double low,
                       double high) {
  const Index n = buffer.size();
  require(rewards.size() == n && taken.size() == n && values.size() == buffer.state_count(),
          "a backup needs a reward and a value for each transition, and a value for each state");
  const std::vector<Transition>& steps = buffer.transitions();
  const Vector clipped = values.cwiseMax(low).cwiseMin(high);
  Vector gaps(n), targets(n);
  for (Index t = 0; t < n; ++t) gaps[t] = values[steps[t].state] - taken[t];
  gaps = gaps.cwiseMin((high - low) / (1 - alpha));
  const double mean_gap = gaps.sum() / n;
  const Vector traces = lambda / (1 + gaps.array() / (mean_gap > 0 ? mean_gap : 1));

  double carried = 0;  // c′·(G′ − V(s′))
  for (Index t = n - 1; t >= 0; --t) {
    const double next = steps[t].ending == Ending::kTerminated ? 0 : clipped[steps[t].next];
    const double estimate = rewards[t] + gamma * (next + (buffer.continues(t) ? carried : 0));
    carried = traces[t] * (estimate - clipped[steps[t].state]);
    targets[t] = estimate - alpha * gaps[t];
  }
  return targets;
}

}  // namespace klrl
