// 2^z, within 2 ulp.
#pragma once

#include <bit>
#include <limits>

#include "klrl/support/simd.hpp"

namespace klrl {

// 2^z = 2^s·(1 + f·series(f)), where s = z − f is the nearest multiple of 2^−kTableBits. Wide
// registers hold a table of 2^s over one octave, which halves the series.
constexpr int kTableBits = simd::kWide ? 4 : 0;

constexpr double kSixteenthPowers[] = {1.0,
                                       1.0442737824274138,
                                       1.0905077326652577,
                                       1.1387886347566916,
                                       1.189207115002721,
                                       1.241857812073484,
                                       1.2968395546510096,
                                       1.3542555469368927,
                                       1.4142135623730951,
                                       1.4768261459394993,
                                       1.5422108254079407,
                                       1.6104903319492543,
                                       1.681792830507429,
                                       1.7562521603732995,
                                       1.8340080864093424,
                                       1.9152065613971474};

// Chebyshev fits of (2^f − 1)/f over f's range, highest power first. Leaving the 1 out of the fit
// makes 2⁰ exact.
template <class T, int TableBits>
constexpr T kExp2Series[] = {0};
template <>
inline constexpr double kExp2Series<double, 0>[] = {
    4.4549605981865186e-10, 7.072585949269223e-09, 1.0178062445845774e-07, 1.321544258792169e-06,
    1.525273382983612e-05,  0.0001540353044173605, 0.0013333558146416936,  0.009618129107606888,
    0.0555041086648216,     0.24022650695910097,   0.6931471805599453};
template <>
inline constexpr float kExp2Series<float, 0>[] = {0.000154531629f, 0.00133908634f, 0.00961808256f,
                                                  0.0555035711f,   0.240226508f,   0.693147188f};
template <>
inline constexpr double kExp2Series<double, 4>[] = {0.00015403723980749256, 0.0013333781576784268,
                                                    0.009618129106919537,   0.0555041086566393,
                                                    0.24022650695910075,    0.6931471805599457};
template <>
inline constexpr float kExp2Series<float, 4>[] = {0.0555050853f, 0.240233552f, 0.693147181f};

// scale·2^z, for results in T's normal range. The scale rides on the table or the series, and costs
// nothing.
template <class T>
class ScaledExp2 {
 public:
  using Packet = simd::Packet<T>;
  using Word = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;
  using Bits = simd::Packet<Word>;

  explicit constexpr ScaledExp2(T scale) : scale_(scale) {
    for (std::size_t i = 0; i < kLength; ++i) {
      terms_[i] = (kTableBits ? 1 : scale) * kExp2Series<T, kTableBits>[i];
    }
    for (Word i = 0; i < std::size(table_); ++i) {
      table_[i] = std::bit_cast<Word>(T(scale * kSixteenthPowers[i])) - (i << kShift);
    }
  }

  // Works on N packets in step, so that their long dependency chains overlap.
  template <int N>
  [[gnu::always_inline]] void operator()(Packet (&z)[N]) const {
    // Adding kRounder leaves s in the low bits: the table's index, and above it the exponent.
    constexpr T kRounder = T{3} * (std::uint64_t{1} << (kShift - 1));
    Packet fraction[N], series[N];
    for (int i = 0; i < N; ++i) {
      fraction[i] = z[i] - ((z[i] + kRounder) - kRounder);
      series[i] = simd::broadcast(terms_[0]);
    }
    for (std::size_t term = 1; term < kLength; ++term) {
      for (int i = 0; i < N; ++i) series[i] = series[i] * fraction[i] + terms_[term];
    }
    for (int i = 0; i < N; ++i) {
      const Bits s = (Bits)(z[i] + kRounder);
      if constexpr (kTableBits > 0) {
        const Packet power = (Packet)(simd::look_up(table_, s) + (s << kShift));
        z[i] = power * (series[i] * fraction[i]) + power;
      } else {
        z[i] = (Packet)((Bits)(series[i] * fraction[i] + scale_) + (s << kShift));
      }
    }
  }

 private:
  static constexpr std::size_t kLength = std::size(kExp2Series<T, kTableBits>);
  static constexpr int kShift = std::numeric_limits<T>::digits - 1 - kTableBits;
  T scale_, terms_[kLength];
  Word table_[1 << kTableBits];  // less the index's own bits in s << kShift
};

// 2^z for any z ≤ 0. Results that would underflow are zero, at no extra cost.
template <class T, int N>
[[gnu::always_inline]] inline void exp2_nonpositive(simd::Packet<T> (&z)[N]) {
  using Bits = typename ScaledExp2<T>::Bits;
  static constexpr ScaledExp2<T> kExp2(1);
  constexpr T kLowest = std::numeric_limits<T>::min_exponent + 1;
  Bits in_range[N];
  for (int i = 0; i < N; ++i) in_range[i] = (Bits)(z[i] > kLowest);
  kExp2(z);
  for (int i = 0; i < N; ++i) z[i] = (simd::Packet<T>)((Bits)z[i] & in_range[i]);
}

}  // namespace klrl
