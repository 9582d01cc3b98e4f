// A dense design quantized to 16 bits. A pass over X is bound by memory, and this one reads a
// quarter of the bytes. Its error is bounded, so it can still prove that a column belongs at zero.
#pragma once

#include <functional>

#include "klrl/linalg/scratch.hpp"
#include "klrl/support/interrupt.hpp"

namespace klrl {

class QuantizedColumns {
 public:
  // Gives the columns from `first` on as the rows of a matrix, for which it may use `workspace`.
  using Source = std::function<ConstMatrixRef(Index first, MatrixRef workspace)>;

  QuantizedColumns(Index samples, Index features, const Source& source, Interrupt interrupt);

  // out (p) ≈ Xᵀr. Returns a bound on the error of every entry.
  double correlate(const Vector& residual, Vector& out) const;

 private:
  void quantize_column(Index j, const double* column);

  const Index samples_, stride_;  // a column is padded with zeros to whole cache lines
  const Interrupt interrupt_;
  ScratchMatrix storage_;  // of the 16-bit integers
  Vector steps_;           // what 1 stands for in each column
};

}  // namespace klrl
