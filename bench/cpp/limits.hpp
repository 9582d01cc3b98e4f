// The machine's own rates, measured in this run, and each result as a share of what they allow.
#pragma once

#include <benchmark/benchmark.h>

#include "klrl/support/random.hpp"
#include "klrl/support/types.hpp"

namespace klrl::bench {

// Per second, on one core, with the instruction set being compiled.
struct Rates {
  double multiply_adds;  // in float64, in registers
  double exps;           // of the kernels' own exponential, in L1
  double float_exps;     // the same in float32, whose series is shorter
  double cache_bytes;    // read from an array of 256 kB
  double memory_bytes;   // read from an array of 256 MB
};
const Rates& machine_rates();

// The least that one iteration must do. A float32 multiply-add counts as half of one.
struct Work {
  double multiply_adds = 0, exps = 0, float_exps = 0, cache_bytes = 0, memory_bytes = 0;
};

// Beyond its exponential, a Matérn 5/2 value takes a quadratic and a product.
constexpr double kMaternTerms = 3;

// Adds the column "limit": the least time for `work` over the time taken. Multiply-adds and
// exponentials share the same units, so their times add; memory traffic can hide behind them.
// With `items` in an iteration it adds the time of each, too.
void report_share(benchmark::State& state, const Work& work, double items = 0);

inline Matrix normal_matrix(Index rows, Index cols, std::uint64_t seed = 0) {
  Random random(seed);
  Matrix values(rows, cols);
  for (Index i = 0; i < values.size(); ++i) values.data()[i] = random.normal();
  return values;
}

}  // namespace klrl::bench
