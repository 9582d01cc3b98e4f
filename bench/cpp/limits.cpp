#include "limits.hpp"

#include <algorithm>
#include <chrono>

#include "klrl/kernels/exp2.hpp"
#include "klrl/linalg/vector_ops.hpp"

namespace klrl::bench {
namespace {

using DoublePacket = simd::Packet<double>;
constexpr Index kDoubles = simd::kLanes<double>;

// The best of many short runs, since anything else on the machine can only slow one down.
template <class Body>
double best_rate(double count, Body body) {
  using Clock = std::chrono::steady_clock;
  std::chrono::duration<double> best = std::chrono::hours(1);
  for (const auto end = Clock::now() + std::chrono::milliseconds(200); Clock::now() < end;) {
    const auto start = Clock::now();
    body();
    best = std::min<decltype(best)>(best, Clock::now() - start);
  }
  return count / best.count();
}

double multiply_add_rate() {
  constexpr int kChains = 14, kSteps = 100'000;
  return best_rate(1.0 * kChains * kSteps * kDoubles, [] {
    DoublePacket chains[kChains];
    for (int c = 0; c < kChains; ++c) chains[c] = simd::broadcast(3.0 + c);
    for (int step = 0; step < kSteps; ++step) {
      for (auto& chain : chains) chain = chain * 0.999 + 1.0;
    }
    DoublePacket total{};
    for (const auto& chain : chains) total += chain;
    benchmark::DoNotOptimize(simd::sum<double>(total));
  });
}

template <class T>
double exp_rate() {
  constexpr int kAtOnce = 4, kRepeats = 200;
  static constexpr ScaledExp2<T> kExp2(1);
  const VectorOf<T> in = VectorOf<T>::LinSpaced(1024, -30, 0);
  VectorOf<T> out(in.size());
  return best_rate(1.0 * kRepeats * in.size(), [&, from = in.data(), to = out.data()] {
    for (int repeat = 0; repeat < kRepeats; ++repeat) {
      for (Index i = 0; i < 1024; i += kAtOnce * simd::kLanes<T>) {
        simd::Packet<T> values[kAtOnce];
        for (int p = 0; p < kAtOnce; ++p) values[p] = simd::load(from + i + p * simd::kLanes<T>);
        kExp2(values);
        for (int p = 0; p < kAtOnce; ++p) simd::store(to + i + p * simd::kLanes<T>, values[p]);
      }
      benchmark::ClobberMemory();
    }
  });
}

double read_rate(Index bytes, int repeats) {
  const Matrix streams = Matrix::Ones(4, bytes / 32);
  const double* const row = streams.data();
  const Index n = streams.cols();
  return best_rate(1.0 * bytes * repeats, [&] {
    for (int repeat = 0; repeat < repeats; ++repeat) {
      benchmark::DoNotOptimize(dot_rows<3, double>({row + n, row + 2 * n, row + 3 * n}, row, n));
      benchmark::ClobberMemory();
    }
  });
}

}  // namespace

const Rates& machine_rates() {
  static const Rates rates{multiply_add_rate(), exp_rate<double>(), exp_rate<float>(),
                           read_rate(256'000, 100), read_rate(256'000'000, 1)};
  return rates;
}

void report_share(benchmark::State& state, const Work& work, double items) {
  const Rates& rates = machine_rates();
  const double least =
      std::max({work.multiply_adds / rates.multiply_adds + work.exps / rates.exps +
                    work.float_exps / rates.float_exps,
                work.cache_bytes / rates.cache_bytes, work.memory_bytes / rates.memory_bytes});
  using Counter = benchmark::Counter;
  state.counters["limit"] = Counter(least, Counter::kIsIterationInvariantRate);
  if (items > 0) state.counters["each"] = Counter(items, Counter::kIsIterationInvariantRate);
}

}  // namespace klrl::bench
