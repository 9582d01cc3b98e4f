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

// Stored whole, the result can be loaded again at once, which separate lanes cannot.
template <class T>
inline Packet<T> gather(const T (&lanes)[kLanes<T>]) {
  Packet<T> packet;
#pragma GCC unroll 16
  for (Index i = 0; i < kLanes<T>; ++i) packet[i] = lanes[i];
  return packet;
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

// Lane r is the sum of rows[r], which are spoiled. Each round halves the rows, pairing their lanes.
template <Index Half = kLanes<double> / 2>
[[gnu::always_inline]] inline Packet<double> sum_each(Packet<double> (&rows)[kLanes<double>]) {
  const auto fold = []<Index... I>(Packet<double> a, Packet<double> b,
                                   std::integer_sequence<Index, I...>) {
    return Packet<double>{(I & Half ? b[I] : a[I])...} +
           Packet<double>{(I & Half ? b[I ^ Half] : a[I ^ Half])...};
  };
#pragma GCC unroll 4
  for (Index r = 0; r < Half; ++r) {
    rows[r] = fold(rows[r], rows[r + Half], std::make_integer_sequence<Index, kLanes<double>>());
  }
  if constexpr (Half > 1) return sum_each<Half / 2>(rows);
  return rows[0];
}

template <class T>
inline Packet<T> sqrt(Packet<T> packet) {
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
