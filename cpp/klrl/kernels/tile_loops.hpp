// The two halves of a tile's work: a sum over the columns for each pair, then a function of it.
#pragma once

#include <functional>

#include "klrl/kernels/tile.hpp"

namespace klrl {

template <class T>
struct alignas(KLRL_VECTOR_BYTES) TileBuffer {
  T rows[kTileRows][kTileColumns];
};

// Both halves of a tile's work fetch some of the next tile's output, so that memory is never idle.
template <class T>
[[gnu::always_inline]] inline void prefetch_output(const T* out) {
  __builtin_prefetch(out, 1, 2);
}

constexpr auto kAddProduct = [](auto sum, auto x, auto y) { return sum + x * y; };

// sums[r][j] = Σₖ term(x[r][k], y[j][k]) for `Rows` rows from `first_row`, and `Panels` panels at a
// time from column j on. Returns the column it reached. `term_for(k)` gives the step
// (sum, x, y) → sum for the k-th column read.
// With `Norms`, the last column is not a term, and both points' values there are subtracted.
template <int Rows, int Panels, bool Norms, class T, class TermFor>
Index accumulate_rows(const Tile<T>& tile, const Indices& dims, Index first_row, Index j,
                      TermFor term_for, TileBuffer<T>& sums) {
  constexpr Index kLanes = simd::kLanes<T>, kWidth = kPanelWidth<T>;
  constexpr int kPackets = Panels * kPanelPackets;
  const T* const x = tile.x + first_row * tile.x_stride;
  const Index stride = tile.x_stride, columns = tile.columns, dimension = tile.dimension;
  const Index* const chosen = Norms || dims.empty() ? nullptr : dims.data();
  const Index read = chosen ? std::ssize(dims) : dimension - Norms;
  for (; j + Panels * kWidth <= columns; j += Panels * kWidth) {
    const T* const panel = tile.panels + j * dimension;
    const auto y = [&](Index column, int p) {
      return simd::load(panel + (p / kPanelPackets * dimension + column) * kWidth +
                        p % kPanelPackets * kLanes);
    };
    simd::Packet<T> sum[Rows][kPackets];
    simd::clear(sum);
#pragma GCC unroll 2
    for (Index k = 0; k < read; ++k) {
      const Index column = chosen ? chosen[k] : k;
      const auto term = term_for(k);
      if (Norms) __builtin_prefetch(panel + (k + 8) * kWidth);  // deep panels stream from L2
      for (int r = 0; r < Rows; ++r) {
        const simd::Packet<T> coordinate = simd::broadcast(x[r * stride + column]);
#pragma GCC unroll 8
        for (int p = 0; p < kPackets; ++p) sum[r][p] = term(sum[r][p], coordinate, y(column, p));
      }
    }
#pragma GCC unroll 8
    for (int r = 0; r < Rows; ++r) {
      if (Norms && Rows > 1) prefetch_output(tile.out + tile.next + r * tile.out_stride + j);
#pragma GCC unroll 8
      for (int p = 0; p < kPackets; ++p) {
        if (Norms) sum[r][p] -= x[r * stride + read] + y(read, p);
        simd::store(sums.rows[first_row + r] + j + p * kLanes, sum[r][p]);
      }
    }
  }
  return j;
}

template <bool Norms = false, class T, class TermFor>
void accumulate(const Tile<T>& tile, const Indices& dims, TermFor term_for, TileBuffer<T>& sums) {
  if (tile.rows == kTileRows) {
    accumulate_rows<kTileRows, 1, Norms>(tile, dims, 0, 0, term_for, sums);
    return;
  }
  for (Index r = 0; r < tile.rows; ++r) {
    const Index reached =
        accumulate_rows<1, kLoneRowPanels, Norms>(tile, dims, r, 0, term_for, sums);
    accumulate_rows<1, 1, Norms>(tile, dims, r, reached, term_for, sums);
  }
}

template <int N, class T, class Profile>
[[gnu::always_inline]] inline void map_packets(const T* sums, const Profile& profile, T* out) {
  simd::Packet<T> values[N];
  for (int i = 0; i < N; ++i) values[i] = simd::load(sums + i * simd::kLanes<T>);
  profile(values);
  for (int i = 0; i < N; ++i) simd::store(out + i * simd::kLanes<T>, values[i]);
}

// The output is profile(early(sums)), `Panels` at a time. `profile` rewrites an array of packets.
// `early` maps one packet and runs a step ahead, so that a square root overlaps the exponential
// before it.
template <int Panels = 2, class T, class Profile, class Early = std::identity>
void map_tile(const Tile<T>& tile, TileBuffer<T>& sums, Profile profile, Early early = {}) {
  constexpr Index kWidth = kPanelWidth<T>, kStep = Panels * kWidth;
  const Index rows = tile.rows, columns = tile.columns, out_stride = tile.out_stride,
              next = tile.next;
  T* out = tile.out;
  for (Index r = 0; r < rows; ++r, out += out_stride) {
    T* const row = sums.rows[r];
    const auto start = [&](Index first) {
      if constexpr (!std::is_same_v<Early, std::identity>) {
        for (Index j = first; j < first + kStep; j += simd::kLanes<T>) {
          if (j < columns) simd::store(row + j, early(simd::load(row + j)));
        }
      }
    };
    start(0);
    Index j = 0;
    for (; j + kStep <= columns; j += kStep) {
      start(j + kStep);
      for (Index line = 0; line < kStep; line += 64 / sizeof(T)) {
        prefetch_output(out + next + j + line);
      }
      map_packets<Panels * kPanelPackets>(row + j, profile, out + j);
    }
    if (Panels > 2 && j + 2 * kWidth <= columns) {
      map_packets<2 * kPanelPackets>(row + j, profile, out + j);
    } else if (j < columns) {
      map_packets<kPanelPackets>(row + j, profile, out + j);
    }
  }
}

}  // namespace klrl
