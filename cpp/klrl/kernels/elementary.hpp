// Functions of packets that kernels need, beside exp2.hpp.
#pragma once

#include <array>
#include <bit>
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

// cos(πt) for |t| ≤ ½.
template <class T>
inline simd::Packet<T> cos_pi(simd::Packet<T> t) {
  return sin_pi<T>(T{0.5} - (t < 0 ? -t : t));
}

// log(1 + x) for x ≥ 0. With 1 + x = 2ᵉ·f and f within √2 of 1, it is e·log 2 + 2·atanh(z), where
// z = (f − 1)/(f + 1). For e = 0, f − 1 is x itself, so a small x keeps its digits.
template <class T>
[[gnu::always_inline]] inline simd::Packet<T> log_one_plus(simd::Packet<T> x) {
  using Packet = simd::Packet<T>;
  using Word = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;
  using Bits = simd::Packet<Word>;
  constexpr int kMantissa = std::numeric_limits<T>::digits - 1, kTerms = sizeof(T) == 4 ? 5 : 10;
  constexpr T kWhole = Word{1} << kMantissa;  // its low bits count in ones
  const Bits sum = (Bits)(1 + x);
  const Bits e = (sum - std::bit_cast<Word>(T(std::numbers::sqrt2 / 2))) >> kMantissa;
  const Packet exponent = (Packet)(e | std::bit_cast<Word>(kWhole)) - kWhole;
  const Packet excess = exponent == 0 ? x : (Packet)(sum - (e << kMantissa)) - 1;
  const Packet z = excess / (2 + excess);
  Packet series{};
#pragma GCC unroll 16
  for (int i = kTerms - 1; i >= 0; --i) series = series * (z * z) + T{2} / (2 * i + 1);
  return x <= std::numeric_limits<T>::max() ? series * z + exponent * std::numbers::ln2_v<T> : x;
}

}  // namespace klrl
