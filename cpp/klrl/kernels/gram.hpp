// Gram matrices, their rows and diagonals, and products with them. T is float or double.
#pragma once

#include "klrl/kernels/kernel.hpp"
#include "klrl/kernels/packed_points.hpp"
#include "klrl/support/interrupt.hpp"

namespace klrl {

void require_matching_points(const Kernel& kernel, Index x_columns, Index y_columns);
void require_weights(Index rows, Index points);

// out (m, padded) = k(x, y), for one point x. The per-sample path: serial, and it checks nothing.
void gram_row(const Kernel& kernel, const double* x, const PackedPoints<double>& y, double* out);

// out (n × m) = k(x, y), for x (n × d). `symmetric` says that y holds the points of x.
template <class T>
void gram(const Kernel& kernel, ConstMatrixRefOf<T> x, const PackedPoints<T>& y, MatrixRefOf<T> out,
          Interrupt interrupt = Interrupt::kDefer, bool symmetric = false);

Matrix gram(const Kernel& kernel, ConstMatrixRef x, ConstMatrixRef y,
            Interrupt interrupt = Interrupt::kDefer);

// (n) = k(xᵢ, xᵢ).
template <class T>
VectorOf<T> gram_diagonal(const Kernel& kernel, ConstMatrixRefOf<T> x);

// (n × p) = k(x, y) · weights (m × p), a tile at a time.
template <class T>
MatrixOf<T> gram_product(const Kernel& kernel, ConstMatrixRefOf<T> x, const PackedPoints<T>& y,
                         ConstMatrixRefOf<T> weights, Interrupt interrupt = Interrupt::kDefer);

}  // namespace klrl
