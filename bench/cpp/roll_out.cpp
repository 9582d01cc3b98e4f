// Episodes of a Gaussian RBF policy on the pendulum. An item is a step, and the limit counts only
// the policy's kernel row, not the dynamics, the noise or the record.
#include "klrl/dictionary/pivoting.hpp"
#include "klrl/envs/pendulum.hpp"
#include "klrl/parts/acting.hpp"
#include "limits.hpp"

namespace klrl::bench {
namespace {

void policy_roll_out(benchmark::State& state) {
  constexpr Index kObservations = 3, kEpisodeSteps = 200;
  const Index m = state.range(0);
  Dictionary dictionary(Kernel::rbf(Vector::Constant(kObservations, 0.5)), kObservations);
  admit_pivots(dictionary, normal_matrix(4 * m, kObservations), 0, m);
  const KernelFunction policy(dictionary.kernel(), Scaler(kObservations), dictionary.points(),
                              dictionary.coefficients(normal_matrix(m, 1)), Vector::Zero(1));
  Pendulum pendulum({.mass = 1, .length = 1, .gravity = 10, .torque_sign = 1, .angle_offset = 0});
  pendulum.set_time_limit(kEpisodeSteps);
  GaussianActor actor(policy, Vector::Ones(1), 0);
  Buffer buffer(kObservations, 0, 1, 10 * kEpisodeSteps);
  Index episodes = 0;
  for (auto _ : state) collect(actor, pendulum, buffer, 0, episodes++, 1, kEpisodeSteps);
  const double steps = kEpisodeSteps;
  report_share(state, {.multiply_adds = steps * m * (kObservations + 1), .exps = steps * m}, steps);
}
BENCHMARK(policy_roll_out)->ArgName("m")->Arg(32)->Arg(100)->Arg(500);

}  // namespace
}  // namespace klrl::bench
