// The loops of the GP for whole tables, in 8 dimensions. An item is a row or a query.
#include "klrl/gp/batch_posterior.hpp"
#include "klrl/gp/local_evidence.hpp"
#include "klrl/gp/local_gp.hpp"
#include "klrl/gp/metric_evidence.hpp"
#include "limits.hpp"

namespace klrl::bench {
namespace {

constexpr Index kTableColumns = 8, kQueries = 512;

struct RandomTable {
  explicit RandomTable(Index rows)
      : u(normal_matrix(rows, kTableColumns)),
        y(normal_matrix(rows, 1, 1)),
        ones(Vector::Ones(rows)) {}
  MetricProblem problem() const { return {u, u, y, ones, 1.0, 0.1}; }
  LocalGP local_gp() const {
    return {Kernel::rbf(Vector::Ones(1)), u, y, ones, Vector::Ones(kTableColumns)};
  }
  Matrix u;
  Vector y, ones;
};

// A solve and a Gram matrix of m²/2 each, a product of m², and two kernel values an entry.
void sparse_evidence(benchmark::State& state) {
  const RandomTable table(8000);
  const Matrix points = normal_matrix(state.range(0), kTableColumns, 2);
  for (auto _ : state) sparse_metric_loss(table.problem(), points, 0, Interrupt::kDefer);
  const double n = table.u.rows(), m = points.rows();
  report_share(state, {.multiply_adds = n * m * (2 * m + 7 * kTableColumns), .exps = 2 * n * m}, n);
}
BENCHMARK(sparse_evidence)->Arg(50)->Arg(150);

// The factorisation takes n³/6, and the inverse n³/3.
void exact_evidence(benchmark::State& state) {
  const RandomTable table(state.range(0));
  for (auto _ : state) exact_metric_loss(table.problem(), Interrupt::kDefer);
  const double n = table.u.rows();
  report_share(state, {.multiply_adds = n * n * (n / 2 + 4 * kTableColumns), .exps = n * n}, n);
}
BENCHMARK(exact_evidence)->Arg(300)->Arg(1500);

void sparse_posterior(benchmark::State& state) {
  const RandomTable table(50'000);
  const Matrix points = normal_matrix(state.range(0), kTableColumns, 2);
  for (auto _ : state) {
    benchmark::DoNotOptimize(BatchPosterior(Kernel::rbf(Vector::Ones(1)), points,
                                            {table.u, table.u, table.y, table.ones},
                                            Interrupt::kDefer));
  }
  const double n = table.u.rows(), m = points.rows();
  report_share(state, {.multiply_adds = n * m * (m + 2 * kTableColumns), .exps = n * m}, n);
}
BENCHMARK(sparse_posterior)->Arg(150);

// The limit is that of a plain scan of every row, so the tree can pass 100%.
void neighbour_search(benchmark::State& state) {
  const KdTree tree(normal_matrix(state.range(0), kTableColumns));
  const Matrix x = normal_matrix(kQueries, kTableColumns, 2);
  for (auto _ : state) benchmark::DoNotOptimize(tree.nearest(x, 128, Interrupt::kDefer));
  report_share(state, {.multiply_adds = 1.0 * kQueries * tree.size() * kTableColumns}, kQueries);
}
BENCHMARK(neighbour_search)->Arg(40'000)->Arg(1'000'000);

// For k neighbours: k²/2 kernel values, and a factorisation of k³/6.
void local_prediction(benchmark::State& state) {
  const LocalGP gp = RandomTable(40'000).local_gp();
  const Matrix x = normal_matrix(kQueries, kTableColumns, 2);
  const auto near = gp.neighbours(x, state.range(0), Interrupt::kDefer);
  for (auto _ : state) benchmark::DoNotOptimize(gp.predict(x, near, false, Interrupt::kDefer));
  const double k = near.cols(), pairs = kQueries * k * k / 2;
  report_share(state, {.multiply_adds = pairs * (k / 3 + kTableColumns), .exps = pairs}, kQueries);
}
BENCHMARK(local_prediction)->Arg(32)->Arg(128);

// The same, and then two more passes over each pair's columns for the derivatives.
void local_evidence(benchmark::State& state) {
  const RandomTable table(40'000);
  const auto groups = KdTree(table.u).nearest(table.u.topRows(kQueries), 33, Interrupt::kDefer);
  const Matrix metric = Matrix::Identity(kTableColumns, kTableColumns);
  for (auto _ : state) {
    local_loss({table.u, table.y, table.ones, groups, metric, 2.5, 1, 0.1, 0}, Interrupt::kDefer);
  }
  const double k = groups.cols(), pairs = kQueries * k * k / 2;
  report_share(state, {.multiply_adds = pairs * (k / 3 + 3 * kTableColumns), .exps = pairs},
               kQueries);
}
BENCHMARK(local_evidence);

}  // namespace
}  // namespace klrl::bench
