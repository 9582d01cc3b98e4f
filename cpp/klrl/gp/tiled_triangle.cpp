#include "klrl/gp/tiled_triangle.hpp"

#include <algorithm>

#include "klrl/linalg/strided.hpp"
#include "klrl/support/memory.hpp"

namespace klrl {
namespace {

using TileRow = simd::Packet<double>;
constexpr Index kTileSide = TiledTriangle::kTile, kTileArea = TiledTriangle::kArea;

// Matrix products keep this many tiles of sums in registers: 12 of AVX2's 16, 24 of AVX-512's 32.
constexpr Index kSumTiles = 3;

// Tiles are fetched this far ahead. It matters most down a column, which is not one stream.
constexpr Index kTilesAhead = 8;

[[gnu::always_inline]] inline void prefetch_tile(const double* tile) {
  for (Index i = 0; i < kTileArea; i += simd::kLineValues) {
    __builtin_prefetch(tile + i);
  }
}

// sums[r] += Σ_c tile(r, c)·x[c], or tile(c, r), where each x[c] is kSumTiles registers of vectors.
template <bool Transposed>
[[gnu::always_inline]] inline void add_tile_product(const double* tile, const double* x,
                                                    TileRow (&sums)[kTileSide][kSumTiles]) {
#pragma GCC unroll 1
  for (Index c = 0; c < kTileSide; ++c, x += kSumTiles * kTileSide) {
#pragma GCC unroll 8
    for (Index r = 0; r < kTileSide; ++r) {
      const double entry = Transposed ? tile[c * kTileSide + r] : tile[r * kTileSide + c];
#pragma GCC unroll 4
      for (Index t = 0; t < kSumTiles; ++t) sums[r][t] += entry * simd::load(x + t * kTileSide);
    }
  }
}

// tiles ← scale·tiles − Σₖ left[k]ᵀ·right[k], with `left` packed one tile row after another.
template <Index Tiles>
void downdate_tiles(double* tiles, double scale, const double* left, const double* right,
                    Index stride, Index count) {
  for (Index t = 0; t < Tiles; ++t) prefetch_tile(tiles + (kTilesAhead + t) * kTileArea);
  TileRow sums[Tiles * kTileSide];
#pragma GCC unroll 32
  for (Index i = 0; i < Tiles * kTileSide; ++i) sums[i] = scale * simd::load(tiles + i * kTileSide);
  for (Index k = 0; k < count; ++k, left += kTileSide, right += stride) {
#pragma GCC unroll 8
    for (Index r = 0; r < kTileSide; ++r) {
#pragma GCC unroll 4
      for (Index t = 0; t < Tiles; ++t) {
        sums[t * kTileSide + r] -= left[r] * simd::load(right + t * kTileSide);
      }
    }
  }
#pragma GCC unroll 32
  for (Index i = 0; i < Tiles * kTileSide; ++i) simd::store(tiles + i * kTileSide, sums[i]);
}

// Applies rotation j − first to columns (j, j + 1) of a row of tiles, for j in [first, last), where
// `last` ends a tile. Each tile is transposed, so that a column is a register.
void rotate_columns(double* panel, Index first, Index last, const Rotation* rotations) {
  const Index start = first - first % kTileSide;
  double* tile = panel + start * kTileSide;
  simd::Square columns, following;
  simd::load_columns(tile, kTileSide, following);
  for (Index j = start; j < last; j += kTileSide, tile += kTileArea) {
#pragma GCC unroll 8
    for (Index c = 0; c < kTileSide; ++c) {
      columns[c] = following[c];
      if (c > 0 && j + c > first) rotations[j + c - 1 - first].apply(columns[c - 1], columns[c]);
    }
    if (j + kTileSide < last) {
      simd::load_columns(tile + kTileArea, kTileSide, following);
      rotations[j + kTileSide - 1 - first].apply(columns[kTileSide - 1], following[0]);
    }
    simd::transpose(columns);
#pragma GCC unroll 8
    for (Index r = 0; r < kTileSide; ++r) simd::store(tile + r * kTileSide, columns[r]);
  }
}

}  // namespace

void TiledTriangle::grow(Index count) {
  const Index needed = panel_offset(ceil_div(size_ + count, kTile));
  if (needed > values_.size()) {
    const Index capacity = std::max(needed, values_.size() * 3 / 2);
    require_memory(8.0 * capacity, "the covariance");
    values_.conservativeResizeLike(Vector::Zero(capacity));
  }
  size_ += count;
}

void TiledTriangle::times(const double* x, double* out) const {
  const double* tile = values_.data();
  for (Index first = 0, size = size_; first < size; first += kTile) {
    TileRow factors[kTile], dots[kTile];
    simd::clear(dots);
#pragma GCC unroll 8
    for (Index r = 0; r < kTile; ++r) factors[r] = simd::broadcast(x[first + r]);
    // Each tile is read once, for both Tᵀ·x and T·x (dots). The store between them keeps g++ from
    // loading it twice.
    simd::store(out + first, TileRow{});
    for (Index j = 0; j <= first; j += kTile, tile += kArea) {
      prefetch_tile(tile + kTilesAhead * kArea);
      TileRow rows[kTile], sum = simd::load(out + j);
#pragma GCC unroll 8
      for (Index r = 0; r < kTile; ++r) {
        rows[r] = simd::load(tile + r * kTile);
        sum += factors[r] * rows[r];
      }
      simd::store(out + j, sum);
#pragma GCC unroll 8
      for (Index r = 0; r < kTile; ++r) dots[r] += rows[r] * simd::load(x + j);
    }
    simd::store(out + first, simd::load(out + first) + simd::sum_each(dots));
  }
}

void TiledTriangle::times(ConstMatrixRef x, MatrixRef out) const {
  // With a vector in each lane, T and Tᵀ are both read by broadcasting and need no packing.
  constexpr Index kVectors = kSumTiles * kTile;
  const Index panels = ceil_div(size_, kTile);
  Matrix lanes = Matrix::Zero(panels * kTile, kVectors);
  for (Index first = 0; first < x.rows(); first += kVectors) {
    const Index count = std::min(kVectors, x.rows() - first);
    copy_matrix<double>(strided(x.middleRows(first, count)).transposed(),
                        strided(lanes.topLeftCorner(size_, count)));
    for (Index i = 0; i < panels; ++i) {
      TileRow sums[kTile][kSumTiles];
      simd::clear(sums);
      for (Index j = 0; j <= i; ++j) {
        add_tile_product<false>(&values_[panel_offset(i) + j * kArea], &lanes(j * kTile, 0), sums);
      }
      for (Index j = i; j < panels; ++j) {
        prefetch_tile(values_.data() + panel_offset(std::min(j + kTilesAhead, panels - 1)) +
                      i * kArea);
        add_tile_product<true>(&values_[panel_offset(j) + i * kArea], &lanes(j * kTile, 0), sums);
      }
      double results[kTile][kVectors];
#pragma GCC unroll 8
      for (Index r = 0; r < kTile; ++r) {
#pragma GCC unroll 4
        for (Index t = 0; t < kSumTiles; ++t) simd::store(results[r] + t * kTile, sums[r][t]);
      }
      const Index rows = std::min(kTile, size_ - i * kTile);
      for (Index v = 0; v < count; ++v) {
        for (Index r = 0; r < rows; ++r) out(first + v, i * kTile + r) = results[r][v];
      }
    }
  }
}

void TiledTriangle::quadratic_forms(ConstMatrixRef x, double* out) const {
  constexpr Index kVectors = kSumTiles * kTile;
  const Index panels = ceil_div(size_, kTile);
  Matrix lanes = Matrix::Zero(panels * kTile, kVectors);
  for (Index first = 0; first < x.rows(); first += kVectors) {
    const Index count = std::min(kVectors, x.rows() - first);
    copy_matrix<double>(strided(x.middleRows(first, count)).transposed(),
                        strided(lanes.topLeftCorner(size_, count)));
    double halves[kVectors] = {};  // xᵀTx
    const double* tile = values_.data();
    for (Index i = 0; i < panels; ++i) {
      TileRow sums[kTile][kSumTiles];
      simd::clear(sums);
      for (Index j = 0; j <= i; ++j, tile += kArea) {
        prefetch_tile(tile + kTilesAhead * kArea);
        add_tile_product<false>(tile, &lanes(j * kTile, 0), sums);
      }
#pragma GCC unroll 4
      for (Index t = 0; t < kSumTiles; ++t) {
        TileRow half = simd::load(halves + t * kTile);
#pragma GCC unroll 8
        for (Index r = 0; r < kTile; ++r)
          half += sums[r][t] * simd::load(&lanes(i * kTile + r, t * kTile));
        simd::store(halves + t * kTile, half);
      }
    }
    for (Index v = 0; v < count; ++v) out[first + v] = 2 * halves[v];
  }
}

void TiledTriangle::downdate(double scale, ConstMatrixRef rows, const double* weights) {
  constexpr Index kRowsAtOnce = 32;
  const TileRow lane = simd::lane_numbers<double>();
  const Index stride = rows.outerStride();
  for (Index done = 0; done < std::max<Index>(rows.rows(), 1); done += kRowsAtOnce, scale = 1) {
    const Index count = std::min(kRowsAtOnce, rows.rows() - done);
    const double* const right = rows.data() + done * stride;
    double* tile = values_.data();
    for (Index first = 0; first < size_; first += kTile) {
      double left[kRowsAtOnce * kTile];
      for (Index k = 0; k < count; ++k) {
        simd::store(left + k * kTile, weights[done + k] * simd::load(right + k * stride + first));
      }
      Index j = 0;
      for (; j + (kSumTiles - 1) * kTile <= first; j += kSumTiles * kTile) {
        downdate_tiles<kSumTiles>(tile, scale, left, right + j, stride, count);
        tile += kSumTiles * kArea;
      }
      for (; j <= first; j += kTile, tile += kArea) {
        downdate_tiles<1>(tile, scale, left, right + j, stride, count);
      }
      for (Index r = 0; r < kTile; ++r) {
        double* const row = tile - kArea + r * kTile;
        simd::store(row, lane < static_cast<double>(r) ? simd::load(row) : TileRow{});
      }
    }
  }
}

void TiledTriangle::rotate_and_shrink(Index first, const Rotation* rotations, double* diagonal) {
  TiledTriangle& t = *this;
  const Index last = size_ - 1;
  for (Index i = first; i < last; ++i) {
    const Index next = i + 1, panel_end = std::min(round_up(next + 1, kTile), size_);
    // A panel takes the column rotations so far only when it is reached, all its rows together.
    if (next % kTile == 0) rotate_columns(&t(next, 0), first, i, rotations);
    const Rotation rotation = rotations[i - first];
    double *above = &t(i, 0), *below = &t(next, 0);
    for (Index j = 0; j < i / kTile; ++j, above += kArea, below += kArea) {
      TileRow upper = simd::load(above), lower = simd::load(below);
      rotation.apply(upper, lower);
      simd::store(above, upper);
      simd::store(below, lower);
    }
    for (Index j = 0; j < i % kTile; ++j) rotation.apply(above[j], below[j]);
    double upper = t(next, i), lower = upper;
    rotation.apply(diagonal[i], lower);
    rotation.apply(upper, diagonal[next]);
    rotation.apply(diagonal[i], upper);
    rotation.apply(lower, diagonal[next]);
    t(next, i) = lower;
    for (Index row = next + 1; row < panel_end; ++row) rotation.apply(t(row, i), t(row, next));
  }
  for (Index j = 0; j < last; j += kTile) simd::store(&t(last, j), TileRow{});
  size_ = last;
}

}  // namespace klrl
