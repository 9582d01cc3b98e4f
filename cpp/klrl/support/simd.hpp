// One register of the instruction set being compiled, as a compiler vector type.
#pragma once

#include <cmath>
#include <cstring>
#include <type_traits>
#include <utility>

#include "klrl/support/types.hpp"

#ifndef KLRL_VECTOR_BYTES
#if defined(__AVX512F__)
#define KLRL_VECTOR_BYTES 64
#elif defined(__AVX2__)
#define KLRL_VECTOR_BYTES 32
#else
#define KLRL_VECTOR_BYTES 16
#endif
#endif

namespace klrl::simd {

template <class T>
struct PacketOf {
  typedef T Type __attribute__((vector_size(KLRL_VECTOR_BYTES)));
};
template <class T>
using Packet = typename PacketOf<T>::Type;

template <class T>
constexpr Index kLanes = KLRL_VECTOR_BYTES / sizeof(T);

// AVX-512 has 32 registers where the older x86 sets have 16, and each is a cache line.
// NEON takes the narrow choices.
constexpr bool kWide = KLRL_VECTOR_BYTES == 64;

constexpr Index kLineValues = 64 / sizeof(double);  // in a cache line

template <class T>
inline Packet<T> load(const T* from) {
  Packet<T> packet;
  std::memcpy(&packet, from, sizeof packet);
  return packet;
}

template <class T>
inline void store(T* to, Packet<T> packet) {
  std::memcpy(to, &packet, sizeof packet);
}

template <class T>
inline Packet<T> broadcast(T value) {
  return value - Packet<T>{};
}

// Zeroes an array of packets. With `= {}`, g++ keeps it in memory and clears it by a slow `rep
// stos`.
template <class Item, std::size_t N>
[[gnu::always_inline]] inline void clear(Item (&items)[N]) {
#pragma GCC unroll 32
  for (std::size_t i = 0; i < N; ++i) {
    if constexpr (std::is_array_v<Item>) {
      clear(items[i]);
    } else {
      items[i] = Item{};
    }
  }
}

// 0, 1, 2, …
template <class T>
inline Packet<T> lane_numbers() {
  Packet<T> numbers;
  for (Index i = 0; i < kLanes<T>; ++i) numbers[i] = i;
  return numbers;
}

// table[index % N] in each lane.
template <class Word, std::size_t N>
inline Packet<Word> look_up(const Word (&table)[N], Packet<Word> index) {
#if defined(__AVX512F__) && KLRL_VECTOR_BYTES == 64
  if constexpr (sizeof table == 128 && sizeof(Word) == 8) {
    return (Packet<Word>)_mm512_permutex2var_epi64((__m512i)load(table), (__m512i)index,
                                                   (__m512i)load(table + 8));
  } else if constexpr (sizeof table == 64 && sizeof(Word) == 4) {
    return (Packet<Word>)_mm512_permutexvar_epi32((__m512i)index, (__m512i)load(table));
  }
#endif
  for (Index i = 0; i < kLanes<Word>; ++i) index[i] = table[index[i] % N];
  return index;
}

// The sum of the lanes, by halving.
template <class T>
inline T sum(Packet<T> packet) {
  T lanes[kLanes<T>];
  store(lanes, packet);
  for (Index half = kLanes<T> / 2; half > 0; half /= 2) {
    for (Index i = 0; i < half; ++i) lanes[i] += lanes[i + half];
  }
  return lanes[0];
}

template <class T>
using SquareOf = Packet<T>[kLanes<T>];
using Square = SquareOf<double>;

// The lanes I… of a followed by b.
template <Index... I, class P>
[[gnu::always_inline]] inline P shuffle(P a, P b) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, I...);
#else
  using Lanes = decltype(a < b);
  return __builtin_shuffle(a, b, Lanes{I...});
#endif
}

// In each run of 2·Half lanes, swaps a's second half with b's first.
template <Index Half, class P>
[[gnu::always_inline]] inline void exchange_halves(P& a, P& b) {
  constexpr Index kCount = sizeof(P) / sizeof(P{}[0]);
  [&]<Index... I>(std::integer_sequence<Index, I...>) __attribute__((always_inline)) {
    const P firsts = shuffle<(I & Half ? kCount + I - Half : I)...>(a, b);
    b = shuffle<(I & Half ? kCount + I : I + Half)...>(a, b);
    a = firsts;
  }(std::make_integer_sequence<Index, kCount>());
}

template <Index Parts = 2, class P, std::size_t N>
[[gnu::always_inline]] inline void transpose(P (&rows)[N]) {
  constexpr Index kHalf = N / Parts;
#pragma GCC unroll 16
  for (std::size_t r = 0; r < N; ++r) {
    if (!(r & kHalf)) exchange_halves<kHalf>(rows[r], rows[r + kHalf]);
  }
  if constexpr (kHalf > 1) transpose<2 * Parts>(rows);
}

// Lane r is the sum of rows[r], which are spoiled. Each round halves the rows, pairing their lanes.
template <Index Half = kLanes<double> / 2>
[[gnu::always_inline]] inline Packet<double> sum_each(Square& rows) {
#pragma GCC unroll 4
  for (Index r = 0; r < Half; ++r) {
    exchange_halves<Half>(rows[r], rows[r + Half]);
    rows[r] += rows[r + Half];
  }
  if constexpr (Half > 1) return sum_each<Half / 2>(rows);
  return rows[0];
}

// The columns of a square whose rows are `step` apart.
template <class T>
[[gnu::always_inline]] inline void load_columns(const T* from, Index step, SquareOf<T>& columns) {
#pragma GCC unroll 16
  for (Index r = 0; r < kLanes<T>; ++r) columns[r] = load(from + r * step);
  transpose(columns);
}

template <class T>
inline Packet<T> sqrt(Packet<T> packet) {
#if defined(__AVX512F__) && KLRL_VECTOR_BYTES == 64  // Eigen's iteration would busy the FMA units
  if constexpr (std::is_same_v<T, float>) {
    return _mm512_maskz_sqrt_ps(0xffff, packet);  // g++ warns of the unmasked form's own code
  } else {
    return _mm512_maskz_sqrt_pd(0xff, packet);
  }
#endif
  using Native = typename Eigen::internal::packet_traits<T>::type;
  constexpr Index kNativeLanes = Eigen::internal::packet_traits<T>::size;
  T lanes[kLanes<T>];
  store(lanes, packet);
  for (Index i = 0; i < kLanes<T>; i += kNativeLanes) {
    Eigen::internal::pstoreu(lanes + i,
                             Eigen::internal::psqrt(Eigen::internal::ploadu<Native>(lanes + i)));
  }
  return load(lanes);
}

}  // namespace klrl::simd
