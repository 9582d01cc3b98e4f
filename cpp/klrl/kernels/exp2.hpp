// 2^z for z ≤ 0, within 2 ulp. Results that would underflow are zero, at no extra cost.
#pragma once

#include <limits>

#include "klrl/support/simd.hpp"

namespace klrl {

// Chebyshev fits of (2^f − 1)/f on [−½, ½], highest power first. Leaving the 1 out of the fit
// makes 2⁰ exact.
template <class T>
struct Exp2Series;
template <>
struct Exp2Series<double> {
  static constexpr double kTerms[] = {
      4.4549605981865186e-10, 7.072585949269223e-09, 1.0178062445845774e-07, 1.321544258792169e-06,
      1.525273382983612e-05,  0.0001540353044173605, 0.0013333558146416936,  0.009618129107606888,
      0.0555041086648216,     0.24022650695910097,   0.6931471805599453};
};
template <>
struct Exp2Series<float> {
  static constexpr float kTerms[] = {0.000154531629f, 0.00133908634f, 0.00961808256f,
                                     0.0555035711f,   0.240226508f,   0.693147188f};
};

// Works on N packets in step, so that their long dependency chains overlap.
template <class T, int N>
[[gnu::always_inline]] inline void exp2_nonpositive(simd::Packet<T> (&z)[N]) {
  using Packet = simd::Packet<T>;
  using Bits = decltype(Packet{} < Packet{});
  constexpr int kMantissaBits = std::numeric_limits<T>::digits - 1;
  constexpr T kRounder = T{3} * (std::uint64_t{1} << (kMantissaBits - 1));
  constexpr T kLowest = std::numeric_limits<T>::min_exponent + 1;
  constexpr auto& kTerms = Exp2Series<T>::kTerms;

  // Adding kRounder leaves n = round(z) in the low bits; 2^z = 2^n · 2^(z − n).
  Packet fraction[N], power[N];
  for (int i = 0; i < N; ++i) {
    fraction[i] = z[i] - ((z[i] + kRounder) - kRounder);
    power[i] = simd::broadcast(kTerms[0]);
  }
  for (std::size_t term = 1; term < std::size(kTerms); ++term) {
    for (int i = 0; i < N; ++i) power[i] = power[i] * fraction[i] + kTerms[term];
  }
  for (int i = 0; i < N; ++i) {
    const Bits exponent = (Bits)(z[i] + kRounder) << kMantissaBits;
    const Bits scaled = (Bits)(power[i] * fraction[i] + T{1}) + exponent;
    z[i] = (Packet)(scaled & (z[i] > kLowest));
  }
}

}  // namespace klrl
