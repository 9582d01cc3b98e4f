// KOMP with 10 outputs. An item is one point given.
#include <cmath>

#include "klrl/pruning/komp.hpp"
#include "klrl/pruning/reduction.hpp"
#include "limits.hpp"

namespace klrl::bench {
namespace {

constexpr Index kKompOutputs = 10;

// Noisy damped springs, 100 steps each.
Matrix trajectory_states(Index n) {
  Random random;
  Matrix states(n, 2);
  for (Index i = 0; i < n; ++i) {
    if (i % 100 == 0) {
      states.row(i) << random.uniform(-2, 2), random.uniform(-2, 2);
    } else {
      states(i, 1) = 0.98 * states(i - 1, 1) + 0.1 * (random.normal() - states(i - 1, 0));
      states(i, 0) = states(i - 1, 0) + 0.1 * states(i, 1);
    }
  }
  return states;
}

// The limit is that of the pivoted Cholesky factorisation, to the rank it certifies with: for each
// feature, the earlier ones, a distance, its square for the residual, and the weights.
void komp_trajectories(benchmark::State& state) {
  const Index n = state.range(0);
  const Kernel kernel = Kernel::rbf(Vector::Ones(1));
  const Matrix x = trajectory_states(n), weights = normal_matrix(n, kKompOutputs);
  const double tol = 0.01 * weights.norm();
  for (auto _ : state) komp(kernel, x, weights, tol);
  const double rank = Reduction(kernel, x, weights, tol * tol, Interrupt::kDefer).rank();
  report_share(
      state,
      {.multiply_adds = n * rank * (rank / 2 + x.cols() + 1 + kKompOutputs), .exps = n * rank}, n);
}
BENCHMARK(komp_trajectories)->Arg(1000)->Arg(20'000);

// The factor takes n³/6 multiply-adds, the inverse n³/3, removing half 7n³/48 and the fresh
// projection n³/48.
void komp_full_rank(benchmark::State& state) {
  const Index n = state.range(0);
  const Kernel kernel = Kernel::rbf(Vector::Ones(1));
  const Matrix x = normal_matrix(n, 8), weights = normal_matrix(n, kKompOutputs, 1);
  for (auto _ : state) komp(kernel, x, weights, 0, n / 2);
  report_share(state, {.multiply_adds = 2.0 * n * n * n / 3, .exps = n * n / 2.0}, n);
}
BENCHMARK(komp_full_rank)->Arg(100)->Arg(1000);

}  // namespace
}  // namespace klrl::bench
