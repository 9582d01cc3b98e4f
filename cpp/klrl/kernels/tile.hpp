// The one place where kernel values are computed: a few rows against a few panels.
#pragma once

#include "klrl/kernels/kernel.hpp"
#include "klrl/kernels/packed_points.hpp"

namespace klrl {

template <class T>
struct Tile {
  const T* x;  // rows × dimension
  Index x_stride;
  Index rows;       // at most kTileRows
  const T* panels;  // of PackedPoints
  Index columns;    // a multiple of kPanelWidth, at most kTileColumns
  Index dimension;
  T* out;  // rows × columns
  Index out_stride;
  Index next = 0;  // how far past `out` the next tile's output starts
};

// out = k(x, panels). A value does not depend on its place in the tile.
template <class T>
void evaluate_tile(const Kernel& kernel, const Tile<T>& tile);

// Fills the last column with half the squared norm of the others, rounded as a tile rounds its
// products. An expanded kernel then finds identical points at a distance of exactly zero.
// Returns the greatest.
template <class T>
T write_half_norms(PackedPoints<T>& points);

}  // namespace klrl
