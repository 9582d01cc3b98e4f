// An item is one kernel value, which needs d multiply-adds and an exponential.
#include <cmath>

#include "klrl/kernels/expansion.hpp"
#include "limits.hpp"

namespace klrl::bench {
namespace {

Kernel stationary_kernel(const char* kind, Index d, Index lengths = 1) {
  return Kernel(State()
                    .set("kind", kind)
                    .set("nu", 2.5)
                    .set("variance", 1.0)
                    .set("length_scale", Vector(Vector::Constant(lengths, std::sqrt(d)))));
}

template <class T>
void time_gram(benchmark::State& state, const char* kind, bool length_per_column) {
  const Index n = state.range(0), d = state.range(1);
  const Kernel kernel = stationary_kernel(kind, d, length_per_column ? d : 1);
  const MatrixOf<T> x = normal_matrix(n, d).cast<T>(), y = normal_matrix(n, d, 1).cast<T>();
  MatrixOf<T> out = MatrixOf<T>::Zero(n, n);
  for (auto _ : state) bulk_gram<T>(kernel, x, y, out);
  const double values = n * n,
               terms = values * (d + (std::isinf(kernel.node().nu) ? 0 : kMaternTerms));
  report_share(state,
               std::is_same_v<T, float> ? Work{.multiply_adds = terms / 2, .float_exps = values}
                                        : Work{.multiply_adds = terms, .exps = values},
               values);
}

void gram_rbf(benchmark::State& state) { time_gram<double>(state, "rbf", false); }
void gram_rbf_float32(benchmark::State& state) { time_gram<float>(state, "rbf", false); }
void gram_rbf_per_column(benchmark::State& state) { time_gram<double>(state, "rbf", true); }
void gram_matern52(benchmark::State& state) { time_gram<double>(state, "matern", false); }
BENCHMARK(gram_rbf)->ArgNames({"n", "d"})->ArgsProduct({{200, 2000}, {2, 8, 64, 512}});
BENCHMARK(gram_rbf_float32)->ArgNames({"n", "d"})->ArgsProduct({{2000}, {8, 64}});
BENCHMARK(gram_rbf_per_column)->ArgNames({"n", "d"})->ArgsProduct({{2000}, {8, 64}});
BENCHMARK(gram_matern52)->ArgNames({"n", "d"})->Args({2000, 8});

void kernel_row(benchmark::State& state) {
  const Index m = state.range(0), d = state.range(1);
  const Kernel kernel = stationary_kernel("rbf", d, d);
  const Matrix x = normal_matrix(1, d);
  const PackedPoints<double> points(normal_matrix(m, d, 1));
  Vector out(points.padded_size());
  for (auto _ : state) gram_row(kernel, x.data(), points, out.data());
  report_share(state, {.multiply_adds = 1.0 * m * d, .exps = 1.0 * m}, m);
}
BENCHMARK(kernel_row)->ArgNames({"m", "d"})->ArgsProduct({{32, 100, 500}, {2, 8}});

void matvec(benchmark::State& state) {
  const Index n = 2000, d = 8, outputs = state.range(0);
  const Kernel kernel = stationary_kernel("rbf", d);
  const Matrix x = normal_matrix(n, d), weights = normal_matrix(n, outputs);
  for (auto _ : state) bulk_gram_product<double>(kernel, x, x, weights);
  report_share(state, {.multiply_adds = 1.0 * n * n * (d + outputs), .exps = 1.0 * n * n}, n * n);
}
BENCHMARK(matvec)->ArgName("outputs")->Arg(1)->Arg(10)->Arg(100);

}  // namespace
}  // namespace klrl::bench
