// Gram matrices, and products with them, for points in any layout and of any number. Each block of
// points is evaluated in the form that preparation.hpp chooses, by the routines of gram.hpp.
#pragma once

#include "klrl/kernels/gram.hpp"

namespace klrl {

// out (n × m) = k(x, y). Passing one matrix as both gives an exactly symmetric result.
template <class T>
void bulk_gram(const Kernel& kernel, Input<T> x, Input<T> y, MatrixRefOf<T> out,
               Interrupt interrupt = Interrupt::kDefer);

// (n) = k(xᵢ, xᵢ).
template <class T>
VectorOf<T> bulk_gram_diagonal(const Kernel& kernel, Input<T> x);

// (n × p) = k(x, y) · weights (m × p).
template <class T>
MatrixOf<T> bulk_gram_product(const Kernel& kernel, Input<T> x, Input<T> y, Input<T> weights,
                              Interrupt interrupt = Interrupt::kDefer);

// Whether a model that keeps its m points packed should still call these, for n queries.
inline bool repays_bulk(Index n, Index m, Index dimension) {
  return std::min(n, m) >= 24 && dimension >= 32;
}

}  // namespace klrl
