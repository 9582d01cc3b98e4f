// The dense algebra under every primitive, on n × n matrices.
#include "klrl/linalg/dense.hpp"
#include "limits.hpp"

namespace klrl::bench {
namespace {

Matrix positive_matrix(Index n) {
  Matrix positive = Matrix::Identity(n, n);
  add_gram(positive, 1.0 / n, normal_matrix(n, n));
  return positive;
}

void matrix_product(benchmark::State& state, Product form) {
  const Index n = state.range(0);
  const Matrix a = normal_matrix(n, n), b = normal_matrix(n, n, 1);
  Matrix c = Matrix::Zero(n, n);
  for (auto _ : state) add_product(c, 1, a, b, form);
  report_share(state, {.multiply_adds = 1.0 * n * n * n});
}
BENCHMARK_CAPTURE(matrix_product, AB, Product::kAB)->Arg(100)->Arg(1000);
BENCHMARK_CAPTURE(matrix_product, AtB, Product::kAtB)->Arg(100)->Arg(1000);
BENCHMARK_CAPTURE(matrix_product, ABt, Product::kABt)->Arg(100)->Arg(1000);

void matrix_cholesky(benchmark::State& state) {
  const Index n = state.range(0);
  const Matrix positive = positive_matrix(n);
  Matrix factor;
  for (auto _ : state) benchmark::DoNotOptimize(cholesky(factor = positive));
  report_share(state, {.multiply_adds = n * n * n / 6.0});
}
BENCHMARK(matrix_cholesky)->Arg(100)->Arg(1000);

void matrix_solve(benchmark::State& state) {
  const Index n = state.range(0);
  const Matrix upper = positive_matrix(n), given = normal_matrix(n, n);
  Matrix solved;
  for (auto _ : state) solve_upper_right(upper, solved = given);
  report_share(state, {.multiply_adds = n * n * n / 2.0});
}
BENCHMARK(matrix_solve)->Arg(100)->Arg(1000);

void matrix_inverse(benchmark::State& state) {
  const Index n = state.range(0);
  const Matrix upper = positive_matrix(n);
  Matrix inverse(n, n);
  for (auto _ : state) upper_inverse_of_gram(upper, inverse);
  report_share(state, {.multiply_adds = n * n * n / 3.0});
}
BENCHMARK(matrix_inverse)->Arg(100)->Arg(1000);

}  // namespace
}  // namespace klrl::bench
