// Large Gram matrices by the expansion |x − y|² = |x|² + |y|² − 2x·y, which halves the arithmetic.
// Its error grows with the points' distance from their centre, so it is used only where that is a
// few length scales. Everything else gets the plain routines of gram.hpp.
#pragma once

#include "klrl/kernels/gram.hpp"

namespace klrl {

// out (n × m) = k(x, y). Passing one matrix as both gives an exactly symmetric result.
template <class T>
void bulk_gram(const Kernel& kernel, ConstMatrixRefOf<T> x, ConstMatrixRefOf<T> y,
               MatrixRefOf<T> out, Interrupt interrupt = Interrupt::kDefer);

// (n × p) = k(x, y) · weights (m × p).
template <class T>
MatrixOf<T> bulk_gram_product(const Kernel& kernel, ConstMatrixRefOf<T> x, ConstMatrixRefOf<T> y,
                              ConstMatrixRefOf<T> weights, Interrupt interrupt = Interrupt::kDefer);

}  // namespace klrl
