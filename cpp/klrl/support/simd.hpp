// One register of the instruction set being compiled, as a compiler vector type.
#pragma once

#include <cmath>
#include <cstring>
#include <type_traits>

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
