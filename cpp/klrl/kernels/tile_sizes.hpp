// How kernel evaluation is cut up, from registers to threads.
#pragma once

#include "klrl/support/simd.hpp"

namespace klrl {

// Registers: 4 rows × 2 packets of sums are 8 independent chains, which fill two FMA units of
// latency 4 and leave room for the operands in 16 registers. With 32, twice the rows halve the
// reads of y. A lone row gets its 8 chains from several panels.
constexpr Index kTileRows = simd::kWide ? 8 : 4;
constexpr Index kLoneRowPanels = 4;
constexpr Index kPanelPackets = 2;
template <class T>
constexpr Index kPanelWidth = kPanelPackets * simd::kLanes<T>;

// Registers again: a product with weights keeps 3 outputs of sums for each row.
constexpr Index kOutputsAtOnce = 3;

// L1: the sums of a tile wait in a buffer of at most 16 kB for the exponential.
constexpr Index kTileColumns = 256;

// L2: a task sweeps its rows over a block of packed points of about this size.
constexpr Index kBlockBytes = 192 << 10;

// Threads: a task is this many rows by one block.
constexpr Index kRowsPerTask = 64;

// From this many columns on, copying half of a symmetric matrix is quicker than computing it.
constexpr Index kMinMirroredDimension = 16;

// The cost of one kernel value beyond its distance, in multiply-adds.
constexpr double kProfileWork = 16;

}  // namespace klrl
