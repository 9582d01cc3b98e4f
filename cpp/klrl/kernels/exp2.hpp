// 2^z, within 2 ulp.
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

// scale·2^z, for results in T's normal range. The scale rides on the series, and costs nothing.
template <class T>
class ScaledExp2 {
 public:
  using Packet = simd::Packet<T>;
  using Bits = simd::Packet<std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>>;

  explicit constexpr ScaledExp2(T scale) : scale_(scale) {
    for (std::size_t i = 0; i < kLength; ++i) terms_[i] = scale * Exp2Series<T>::kTerms[i];
  }

  // Works on N packets in step, so that their long dependency chains overlap.
  template <int N>
  [[gnu::always_inline]] void operator()(Packet (&z)[N]) const {
    constexpr int kMantissaBits = std::numeric_limits<T>::digits - 1;
    constexpr T kRounder = T{3} * (std::uint64_t{1} << (kMantissaBits - 1));

    // Adding kRounder leaves n = round(z) in the low bits; 2^z = 2^n · 2^(z − n).
    Packet fraction[N], power[N];
    for (int i = 0; i < N; ++i) {
      fraction[i] = z[i] - ((z[i] + kRounder) - kRounder);
      power[i] = simd::broadcast(terms_[0]);
    }
    for (std::size_t term = 1; term < kLength; ++term) {
      for (int i = 0; i < N; ++i) power[i] = power[i] * fraction[i] + terms_[term];
    }
    for (int i = 0; i < N; ++i) {
      const Bits exponent = (Bits)(z[i] + kRounder) << kMantissaBits;
      z[i] = (Packet)((Bits)(power[i] * fraction[i] + scale_) + exponent);
    }
  }

 private:
  static constexpr std::size_t kLength = std::size(Exp2Series<T>::kTerms);
  T scale_, terms_[kLength];
};

// 2^z for any z ≤ 0. Results that would underflow are zero, at no extra cost.
template <class T, int N>
[[gnu::always_inline]] inline void exp2_nonpositive(simd::Packet<T> (&z)[N]) {
  using Bits = typename ScaledExp2<T>::Bits;
  constexpr ScaledExp2<T> kExp2(1);
  constexpr T kLowest = std::numeric_limits<T>::min_exponent + 1;
  Bits in_range[N];
  for (int i = 0; i < N; ++i) in_range[i] = (Bits)(z[i] > kLowest);
  kExp2(z);
  for (int i = 0; i < N; ++i) z[i] = (simd::Packet<T>)((Bits)z[i] & in_range[i]);
}

}  // namespace klrl
