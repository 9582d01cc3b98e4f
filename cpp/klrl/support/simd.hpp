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

using Square = Packet<double>[kLanes<double>];

// The lanes I… of a followed by b.
template <Index... I>
[[gnu::always_inline]] inline Packet<double> shuffle(Packet<double> a, Packet<double> b) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, I...);
#else
  return __builtin_shuffle(a, b, Packet<std::int64_t>{I...});
#endif
}

// In each run of 2·Half lanes, swaps a's second half with b's first.
template <Index Half>
[[gnu::always_inline]] inline void exchange_halves(Packet<double>& a, Packet<double>& b) {
  [&]<Index... I>(std::integer_sequence<Index, I...>) {
    const auto firsts = shuffle<(I & Half ? kLanes<double> + I - Half : I)...>(a, b);
    b = shuffle<(I & Half ? kLanes<double> + I : I + Half)...>(a, b);
    a = firsts;
  }(std::make_integer_sequence<Index, kLanes<double>>());
}

template <Index Half = kLanes<double> / 2>
[[gnu::always_inline]] inline void transpose(Square& rows) {
#pragma GCC unroll 8
  for (Index r = 0; r < kLanes<double>; ++r) {
    if (!(r & Half)) exchange_halves<Half>(rows[r], rows[r + Half]);
  }
  if constexpr (Half > 1) transpose<Half / 2>(rows);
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
[[gnu::always_inline]] inline void load_columns(const double* from, Index step, Square& columns) {
#pragma GCC unroll 8
  for (Index r = 0; r < kLanes<double>; ++r) columns[r] = load(from + r * step);
  transpose(columns);
}

template <class T>
inline Packet<T> sqrt(Packet<T> packet) {
#if defined(__AVX512F__) && KLRL_VECTOR_BYTES == 64  // Eigen's iteration would busy the FMA units
  if constexpr (std::is_same_v<T, float>) {
    return _mm512_sqrt_ps(packet);
  } else {
    return _mm512_sqrt_pd(packet);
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
