// GPDyna's inner loops, for a model of d observations. An item is an imagined step, and the limit
// counts the kernel rows of its functions, each a distance, an exponential and a product.
#include <numeric>

#include "klrl/dyna/look_ahead.hpp"
#include "klrl/parts/regression.hpp"
#include "limits.hpp"

namespace klrl::bench {
namespace {

constexpr Index kPoints = 400, kActions = 2, kSteps = 1000, kPaths = 256, kLength = 16;

KernelFunction random_function(Index inputs, Index outputs, Index points) {
  State kernel = Kernel::rbf(Vector::Ones(1)).state();
  return {Kernel(kernel.set("kind", "matern").set("nu", 2.5)),
          Scaler(Vector::Zero(inputs), normal_matrix(inputs, inputs) / inputs),
          normal_matrix(points, inputs), 0.01 * normal_matrix(points, outputs),
          Vector::Zero(outputs)};
}

Matrix range_of(Index columns) { return Eigen::Vector2d(-5, 5).replicate(1, columns); }

Simulator random_simulator(Index d) {
  const KernelStack reward({random_function(2 * d + kActions, 1, kPoints / 2)});
  const Matrix states = normal_matrix(kSteps, d);
  return {{KernelStack({random_function(d + kActions, d, kPoints)}),
           reward,
           {},
           reward,
           {},
           range_of(d),
           range_of(kActions),
           range_of(2),
           Vector::Zero(d)},
          {states,
           normal_matrix(kSteps, kActions),
           states,
           Vector::Zero(kSteps),
           Vector::Zero(kSteps),
           Indices(kSteps, kNoAnchor),
           {}},
          Vector::Ones(d),
          1,
          false};
}

void model_roll_out(benchmark::State& state) {
  const Index d = state.range(0);
  const Simulator simulator = random_simulator(d);
  const KernelFunction policy = random_function(d, kActions, kPoints);
  Starts starts{simulator.real().states, Indices(kSteps)};
  std::iota(starts.anchors.begin(), starts.anchors.end(), 0);
  const RollOutOptions options{kPaths, kLength, Vector::Constant(kActions, 0.1), 1, 0.04, 0};
  for (auto _ : state) {
    benchmark::DoNotOptimize(roll_out(simulator, policy, starts, options, nullptr, nullptr));
  }
  const double steps = kPaths * kLength;
  const double terms =
      (2 * d + kActions) + (2 * d + kActions + 1) / 2.0 + (d + kActions) + 2.5 * kMaternTerms;
  report_share(state, {.multiply_adds = steps * kPoints * terms, .exps = steps * kPoints * 2.5},
               steps);
}
BENCHMARK(model_roll_out)->ArgName("d")->Arg(4)->Arg(24);

// A pair takes d multiply-adds for each of its distance, its weight and its share of the gradient,
// and 4 for the slope's linear factor, the two products and the total.
void pull_back(benchmark::State& state) {
  const Index d = state.range(0), n = kPaths * kLength;
  const KernelFunction function = random_function(d, d, kPoints);
  const Matrix x = normal_matrix(n, d, 1), cotangents = normal_matrix(n, d, 2);
  for (auto _ : state) benchmark::DoNotOptimize(function.pull_back(x, cotangents));
  const double values = n * kPoints;
  report_share(state, {.multiply_adds = values * (3 * d + 4), .exps = values}, n);
}
BENCHMARK(pull_back)->ArgName("d")->Arg(4)->Arg(24);

// A sweep's fit: ΨᵀΨ takes nm²/2, its factor m³/6, and the right-hand sides nm each.
void regression_fit(benchmark::State& state) {
  const Index m = state.range(0), n = 10 * m;
  const Matrix features = normal_matrix(n, m), targets = normal_matrix(n, kActions, 1);
  for (auto _ : state) {
    Regression regression;
    regression.add(features);
    regression.factorize(1);
    benchmark::DoNotOptimize(regression.fit(features, targets));
  }
  report_share(state, {.multiply_adds = m * (n * m / 2.0 + m * m / 6.0 + n * kActions)}, n);
}
BENCHMARK(regression_fit)->ArgName("m")->Arg(400)->Arg(800);

}  // namespace
}  // namespace klrl::bench
