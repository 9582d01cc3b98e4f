// Functions of packets that kernels need, beside exp2.hpp.
#pragma once

#include <array>
#include <limits>
#include <numbers>

#include "klrl/support/simd.hpp"

namespace klrl {

// The smaller of each lane and `limit`, which is also what NaN gives.
template <class T>
inline simd::Packet<T> at_most(simd::Packet<T> values, T limit) {
  return values < limit ? values : simd::broadcast(limit);
}

// distance/period less the nearest whole number, in [−½, ½].
template <class T>
inline simd::Packet<T> phase(simd::Packet<T> distance, T period, T frequency) {
  // Adding and subtracting this rounds to a whole number.
  constexpr T kRounder = T{1.5} / std::numeric_limits<T>::epsilon();
  const auto turns = (distance * frequency + kRounder) - kRounder;
  return -at_most<T>(-at_most<T>((distance - turns * period) * frequency, 0.5), 0.5);
}

// sin(πt) for |t| ≤ ½, by its Taylor series.
template <class T>
inline simd::Packet<T> sin_pi(simd::Packet<T> t) {
  static constexpr auto kSeries = [] {
    std::array<T, sizeof(T) == 4 ? 7 : 11> series;
    double term = std::numbers::pi;
    for (std::size_t i = 0; i < series.size(); ++i) {
      series[i] = term;
      term *= -std::numbers::pi * std::numbers::pi / ((2 * i + 2) * (2 * i + 3));
    }
    return series;
  }();
  auto sum = simd::broadcast(kSeries.back());
#pragma GCC unroll 16
  for (int i = kSeries.size() - 2; i >= 0; --i) sum = sum * (t * t) + kSeries[i];
  return sum * t;
}

template <class T>
inline simd::Packet<T> log_one_plus(simd::Packet<T> values) {
  Eigen::Array<T, simd::kLanes<T>, 1> lanes;
  simd::store(lanes.data(), values);
  lanes = lanes.log1p();
  return simd::load(lanes.data());
}

}  // namespace klrl
