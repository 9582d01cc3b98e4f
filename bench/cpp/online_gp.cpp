// The online GP in 8 dimensions, and GP-SARSA. An item is one sample or step.
#include "klrl/gp/online_gp.hpp"

#include "klrl/envs/mountain_car.hpp"
#include "klrl/gptd/gp_sarsa.hpp"
#include "limits.hpp"

namespace klrl::bench {
namespace {

constexpr Index kGpColumns = 8, kGpRows = 480;

OnlineGP full_gp(Index size) {
  OnlineGP gp(Kernel::rbf(Vector::Constant(1, 1.5)), kGpColumns, 1, {.max_size = size});
  gp.update(normal_matrix(size, kGpColumns), normal_matrix(size, 1, 1));
  return gp;
}

// The dictionary's own points, which are never admitted again.
Matrix known_points(const OnlineGP& gp) {
  Matrix x(kGpRows, kGpColumns);
  for (Index i = 0; i < kGpRows; ++i) x.row(i) = gp.dictionary().points().row(i % gp.size());
  return x;
}

// Each of n samples needs a kernel row, `squares`·m² multiply-adds and `triangles` passes over
// m²/2.
Work gp_work(double n, double m, double squares, double triangles) {
  return {.multiply_adds = n * m * (squares * m + kGpColumns),
          .exps = n * m,
          .cache_bytes = n * triangles * 4 * m * m};
}

// The solve takes m²/2, the covariance product m² and its update m²/2.
void gp_step(benchmark::State& state) {
  OnlineGP gp = full_gp(state.range(0));
  const Matrix x = known_points(gp), y = normal_matrix(kGpRows, 1);
  double mean;
  for (auto _ : state) {
    for (Index i = 0; i < kGpRows; ++i) {
      gp.update(x.middleRows(i, 1), y.middleRows(i, 1), {&mean, nullptr});
    }
  }
  report_share(state, gp_work(kGpRows, gp.size(), 2, 2), kGpRows);
}
BENCHMARK(gp_step)->Arg(32)->Arg(100)->Arg(500)->Arg(1000);

void gp_block(benchmark::State& state) {
  OnlineGP gp = full_gp(state.range(0));
  const Matrix x = known_points(gp), y = normal_matrix(kGpRows, 1);
  for (auto _ : state) gp.update(x, y);
  report_share(state, gp_work(kGpRows, gp.size(), 2, 0), kGpRows);
}
BENCHMARK(gp_block)->Arg(32)->Arg(100)->Arg(500)->Arg(1000);

// The limit adds the three solves, in two passes, that evict a point, and leaves out the rotations.
void gp_evict(benchmark::State& state) {
  OnlineGP gp = full_gp(state.range(0));
  const Matrix y = normal_matrix(kGpRows, 1);
  std::uint64_t seed = 1;
  for (auto _ : state) {
    state.PauseTiming();
    const Matrix x = normal_matrix(kGpRows, kGpColumns, ++seed);
    state.ResumeTiming();
    gp.update(x, y);
  }
  report_share(state, gp_work(kGpRows, gp.size(), 3.5, 5), kGpRows);
}
BENCHMARK(gp_evict)->Arg(32)->Arg(100)->Arg(500);

void gp_predict_std(benchmark::State& state) {
  OnlineGP gp = full_gp(state.range(0));
  const Matrix x = normal_matrix(kGpRows, kGpColumns, 2);
  Vector stds(kGpRows);
  for (auto _ : state) gp.predict(x, {nullptr, stds.data()});
  report_share(state, gp_work(kGpRows, gp.size(), 1, 0), kGpRows);
}
BENCHMARK(gp_predict_std)->Arg(100)->Arg(500);

// Mountain Car with a full dictionary. A step is the GP's, and seldom needs a solve for the values.
void gp_sarsa_step(benchmark::State& state) {
  const Index size = state.range(0);
  const double length = 5 / std::sqrt(size);  // short enough to fill the dictionary
  const auto rbf = [](Vector lengths, Indices dims) {
    return State(Kernel::rbf(lengths).state()).set("dims", std::move(dims));
  };
  const Kernel kernel(State()
                          .set("kind", "product")
                          .set_child("k1", rbf(Vector{{0.7 * length, 0.06 * length}}, {0, 1}))
                          .set_child("k2", rbf(Vector::Ones(1), {2})));
  GpSarsa learner(Dictionary(kernel, 3), Matrix{{0}, {1}, {2}},
                  {1, 0.01, 1, 0.01, size, false, false});
  MountainCar car(0.001, 0.0025);
  car.set_time_limit(1000);
  Index episode = 0;
  double steps = 0;
  const auto run = [&](Index budget) {
    learner.learn(car, 0, episode, budget, budget);
    const EpisodeLog log = car.take_log();
    episode += log.segments;
    return log.steps;
  };
  run(20'000);
  if (learner.dictionary().size() < size) state.SkipWithError("the dictionary did not fill");
  for (auto _ : state) steps += run(2000);
  const double n = steps / state.iterations(), m = size;
  report_share(state, {.multiply_adds = 2 * n * m * m, .exps = n * m, .cache_bytes = 8 * n * m * m},
               n);
}
BENCHMARK(gp_sarsa_step)->Arg(26)->Arg(65)->Arg(153);

}  // namespace
}  // namespace klrl::bench
