// Episodes of a Gaussian RBF policy on the pendulum. An item is a step, and the limit counts only
// the policy's kernel row, not the dynamics, the noise or the record.
#include "klrl/policy/roll_out.hpp"

#include "klrl/dictionary/pivoting.hpp"
#include "klrl/envs/pendulum.hpp"
#include "limits.hpp"

namespace klrl::bench {
namespace {

void policy_roll_out(benchmark::State& state) {
  constexpr Index kObservations = 3, kEpisodeSteps = 200;
  const Index m = state.range(0);
  Dictionary dictionary(Kernel::rbf(Vector::Constant(kObservations, 0.5)), kObservations);
  admit_pivots(dictionary, normal_matrix(4 * m, kObservations), 0, m);
  const KernelPolicy policy(dictionary, normal_matrix(m, 1), Vector::Zero(1));
  Pendulum pendulum({.mass = 1, .length = 1, .gravity = 10, .torque_sign = 1, .angle_offset = 0});
  pendulum.set_time_limit(kEpisodeSteps);
  const Vector sigma = Vector::Ones(1);
  Index episodes = 0;
  for (auto _ : state) roll_out(policy, sigma, pendulum, 0, episodes++);
  const double steps = kEpisodeSteps;
  report_share(state, {.multiply_adds = steps * m * (kObservations + 1), .exps = steps * m}, steps);
}
BENCHMARK(policy_roll_out)->ArgName("m")->Arg(32)->Arg(100)->Arg(500);

}  // namespace
}  // namespace klrl::bench
