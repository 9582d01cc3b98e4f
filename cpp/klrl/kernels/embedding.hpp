// Coordinates in which a basic kernel has one length scale for all its columns, and no period.
//
// A radial kernel's are (x − centre)/ℓ. A periodic one is an RBF on the circles (cos a, sin a)/ℓ,
// where a = 2π(x − centre)/period. Any other keeps the columns that it reads.
#pragma once

#include "klrl/kernels/kernel.hpp"
#include "klrl/kernels/packed_points.hpp"

namespace klrl {

// Points are embedded only within this many length scales or periods of the centre, in each column.
// Rounding a coordinate then adds a few ulp to the error of a kernel value.
constexpr double kMaxReach = 16;

template <class T>
class Embedding {
 public:
  // The centre is the mean of `near`. Coordinates that have a length scale are multiplied by
  // `unit`.
  Embedding(const Kernel& basic, Strided<const T> near, double unit = 1);

  Index size() const { return node_->period > 0 ? 2 * columns_ : columns_; }

  // The kernel on these coordinates, where they are the columns from `first` on.
  Kernel form(Index first) const;

  // Writes them as the columns of `out` from `first` on. False if a point is out of reach.
  bool write(Strided<const T> points, PackedPoints<T>& out, Index first) const;

 private:
  const Kernel::Node* node_;
  Index columns_;  // of the points, that it reads
  double unit_;
  Eigen::RowVectorX<T> centre_, scales_;
};

}  // namespace klrl
